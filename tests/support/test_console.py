"""Progress, against a clock that the test sets."""

from types import SimpleNamespace

from raypruner.support import console


def test_progress_gives_the_total_and_the_time_left_now_and_then(monkeypatch, capsys):
    clock = iter([0, 4, 60, 65, 7000, 7010])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    progress = console.Progress("scoring", 2000, "outputs")
    for amount in (1, 499, 1, 1489, 10):
        progress.advance(amount)
    assert capsys.readouterr().err.splitlines() == [
        "scoring: 500 of 2,000 outputs (25%), about 3 min left",
        "scoring: 1,990 of 2,000 outputs (99%), about 36 s left",
    ]
