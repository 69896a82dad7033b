"""Links, and the other ways in which a folder of logs holds more or less than it seems to."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import log_examples as logs
from examples import write_jsonl
from raypruner.logs import source
from raypruner.logs.locations import find_files
from raypruner.logs.reading import read_runs
from raypruner.logs.source import find_sources


@pytest.fixture
def linked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("logs/own.json", "logs/deep/more.json", "disk/far.json", "beside.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    links = {
        "logs/moved": "../disk",
        "logs/moved-too": "../disk",
        "disk/back": "../logs",
        "logs/loop": ".",
        "logs/deep/loop": "..",
        "logs/up": "..",
        "logs/latest.json": "own.json",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)


@pytest.mark.parametrize("paths", ["logs", "logs/*", "logs/**", "logs/**/*.json", "l*/**/**/*.json", "logs disk"])
def test_linked_folders_are_read_and_each_file_once(linked, paths):
    assert [one.name for one in find_sources(paths.split())] == [
        "logs/deep/more.json",
        "logs/moved/far.json",
        "logs/own.json",
    ]


def test_a_broken_link_is_named(linked, capsys):
    Path("logs/unmounted").symlink_to("../absent")
    assert len(find_files("logs")) == 3
    assert capsys.readouterr().err == "skipped logs/unmounted: the link leads nowhere\n"


def test_a_command_does_not_read_what_it_prints(tmp_path):
    folder = logs.write_logs(tmp_path, runs=1)
    with (folder / "steps.jsonl").open("w") as out:
        done = subprocess.run([sys.executable, "-m", "raypruner", "steps", folder], stdout=out, stderr=subprocess.PIPE)
    assert b"steps.jsonl: this command writes to it" in done.stderr and b"from 1 file" in done.stderr


def test_progress_moves_within_one_file_and_reaches_its_total(tmp_path, monkeypatch):
    path, amounts = write_jsonl(tmp_path / "runs.jsonl", [{"messages": logs.openai_chat()}] * 4), []
    monkeypatch.setattr(source, "Progress", lambda *_: SimpleNamespace(advance=amounts.append))
    list(read_runs([str(path)], "reading"))
    assert sum(amounts) == pytest.approx(path.stat().st_size / 1e6) and max(amounts) <= 0.51 * sum(amounts)
