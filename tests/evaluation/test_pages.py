"""The verdict, the plot, and tool output on a page."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples import AWKWARD_OUTPUTS, step
from raypruner.evaluation.comparison import Comparison, Tally
from raypruner.evaluation.page import Shown, outputs_page
from raypruner.evaluation.plot import axes_of
from raypruner.text.lines import split_lines


def runs(saved, kept):
    """Each run has a bill of 100, and 100 used lines."""
    return [Tally(one, 100, other, 100) for one, other in zip(saved, kept, strict=True)]


@pytest.mark.parametrize(
    ("tallies", "verdict"),
    [
        (runs([30] * 9, [100] * 9), "There is too little data for a verdict."),
        ([Tally(30, 100, 4, 4)] * 12, "There is too little data for a verdict."),
        (runs([30, 20] * 5, [99, 93] * 5), "saves, and keeps at least nine in ten of the used lines."),
        (runs([30, 20] * 5, [99, 83] * 5), "saves, but may drop over one in ten of the used lines."),
        (runs([30, 20] * 5, [70, 83] * 5), "saves, but drops over one in ten of the used lines."),
        (runs([30, -25] * 5, [100] * 10), "shows no clear saving."),
        (runs([-1, -5] * 5, [100] * 10), "saves nothing."),
    ],
)
def test_the_verdict(tallies, verdict):
    assert Comparison({"head": tallies}, "the bill", "used lines").verdict()[0].endswith(verdict)


def test_pruners_are_compared_run_by_run():
    """The runs differ by far more than the pruners do."""
    head, other = runs([5, 60] * 5, [90, 99] * 5), runs([3, 58] * 5, [93, 97] * 5)
    verdict = Comparison({"head": head, "other": other}, "the bill", "used lines").verdict()
    assert verdict[-1] == "Compared with head, other saves 2.0 points less, and keeps as much, within noise."


@given(st.lists(st.tuples(st.integers(-900, 100), st.integers(0, 100)), min_size=1, max_size=12))
def test_every_point_and_interval_lies_in_the_plot(outcomes):
    comparison = Comparison({"head": runs(*zip(*outcomes, strict=True))}, "the bill", "used lines")
    (saving, recall), (x, y) = comparison.standings["head"], axes_of(comparison)
    assert x.start <= x.at(recall.low) <= x.at(recall.value) <= x.at(recall.high) <= x.stop
    assert y.start >= y.at(saving.low) >= y.at(saving.value) >= y.at(saving.high) >= y.stop


def test_tool_output_is_plain_text_on_a_page():
    markup = "<img src=x onerror=alert(1)>"
    output = f"\x1b[1;31merror\x1b[0m: {markup}\n\x1b]8;;https://example.com\x07link\x1b]8;;\x07\n1%\r99%\na\0\u202eb\n"
    shown = Shown(step(output, thought=f"\x1b[2J{markup}", command=markup), [True] * 4, note=markup)
    texts = [line.text for lines in shown.stretches() for line in lines]
    assert texts == [f"error: {markup}", "link", "99%", "a\ufffd\ufffdb"]
    page = outputs_page(markup, markup, [shown])
    assert "<img" not in page and "\x1b" not in page


@given(st.sampled_from(list(AWKWARD_OUTPUTS.values())) | st.text("a\n\r\x1b[m", min_size=1))
def test_a_page_has_a_row_for_each_line(output):
    count = len(split_lines(output))
    assert sum(map(len, Shown(step(output), [True] * count).stretches())) == count
