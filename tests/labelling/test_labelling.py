"""Choosing steps, and labelling them by hindsight."""

import gzip
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import log_examples as logs
from examples import AWKWARD_OUTPUTS, corpus, step, write_jsonl
from raypruner.cli import main
from raypruner.cluster.fan_out import ray_fan_out
from raypruner.cluster.session import ray_session
from raypruner.commands.label_logs import label_logs
from raypruner.features.shards import read_shard
from raypruner.heads.metrics import line_metrics
from raypruner.labelling.hindsight import hindsight_labels
from raypruner.labelling.job import labelled_records
from raypruner.labelling.reasons import hindsight_reasons
from raypruner.labelling.selection import Candidate, select
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.reading import step_lines
from raypruner.logs.source import find_sources
from raypruner.logs.step import Call, Message, Step
from raypruner.support.errors import UserError
from raypruner.text.lines import split_lines
from raypruner.training.corpus import read_corpus
from raypruner.training.settings import SplitSettings

VAL = Path(__file__).parents[3] / "shared/corpus/val.jsonl.gz"
NAMES = "apple brick cloud delta eagle flame grape honey ivory jolly koala lemon mango noble ocean pearl".split()  # noqa: SIM905
PYTHON = "".join(
    f"def {n}_total(rows):\n    # sums\n    {n}_sum = add_up(rows, {n}_rate)\n    return {n}_sum\n\n" for n in NAMES
)
JAVA = "".join(f"  public int {n}Total(Rows rows) {{\n    return addUp(rows, {n}Rate, limit);\n  }}\n\n" for n in NAMES)


def turn(text="", command=None):
    return Message("assistant", text, (Call("bash", {"command": command}),) if command else ())


def kept(output, *turns, command="cat totals.py"):
    labels = hindsight_labels(step(output, command=command), turns)
    return [line.strip() for line, keep in zip(split_lines(output), labels, strict=True) if keep]


@pytest.mark.parametrize(
    ("source", "line", "definition"),
    [
        (PYTHON, "koala_sum = add_up(rows, koala_rate)", "def koala_total(rows):"),
        (JAVA, "return addUp(rows, koalaRate, limit);", "public int koalaTotal(Rows rows) {"),
    ],
)
def test_a_quoted_line_stays_with_its_definition_even_turns_later(source, line, definition):
    assert line not in kept(source, turn("Next."))
    for turns in ([turn(f"The fault is `{line}`.")], [turn("Next."), turn("Hm."), turn("", f"sed -i 's/{line}//' f")]):
        lines = kept(source, *turns)
        assert {line, definition} <= set(lines) and len(lines) < source.count("\n") / 3


def test_lines_edited_by_number_stay():
    view = "".join(f"{number:6}\t{line}" for number, line in enumerate(split_lines(PYTHON), 1))
    assert "34\t    return grape_sum" in kept(view, turn("Fix.", "sed -i '34d' totals.py"))
    assert "34\t    return grape_sum" not in kept(view, turn("Fix.", "sed -i '34d' other.py"))


def test_what_is_opened_or_searched_for_stays():
    files = "".join(f"src/{name}/core.py\n" for name in NAMES)
    assert "src/mango/core.py" in kept(files, turn("Open it.", "cat src/mango/core.py"), command="find src")
    assert "src/mango/core.py" not in kept(files, turn("Open it.", "cat src/eagle/core.py"), command="find src")
    lines = kept(PYTHON, turn("Who calls it?", "grep -rn lemon_total ."))
    assert "def lemon_total(rows):" in lines and "lemon_sum = add_up(rows, lemon_rate)" not in kept(PYTHON, turn("Ok."))


def test_errors_stay_and_passes_go():
    passes = "".join(f"tests/test_{name}.py::test_it PASSED\n" for name in NAMES * 3)
    lines = kept(
        f"<returncode>1</returncode>\n{passes}KeyError: 'x'\n1 failed, 48 passed\n", turn("Hm."), command="pytest"
    )
    assert lines == ["<returncode>1</returncode>", "KeyError: 'x'", "1 failed, 48 passed"]


@given(st.sampled_from(list(AWKWARD_OUTPUTS.values())) | st.text(min_size=1), st.text())
def test_any_output_gets_a_label_for_each_line_and_keeps_one(output, said):
    labels = hindsight_labels(step(output), [turn(said, said)])
    assert len(labels) == len(split_lines(output)) and labels.any()


@pytest.mark.skipif(not VAL.is_file(), reason="the corpus is not beside the repository")
def test_hindsight_agrees_with_the_model_labels():
    found, needed = [], []
    for record in map(json.loads, gzip.decompress(VAL.read_bytes()).splitlines()):
        one = Step.from_dict(record)
        found += list(hindsight_labels(one, [one.reply]))
        needed += [number in record["kept_frags"] for number in range(1, record["total_lines"] + 1)]
    assert line_metrics(np.array(found, float), np.array(needed), 0.5)["f1"] >= 0.6


def candidate(number, repo="r", language="python", lines=30, position=5):
    return Candidate(b"%d" % number, repo, language, "file", lines, position)


def test_selection_reaches_what_is_rare_in_each_facet():
    chance = random.Random(0)
    common = [candidate(n, lines=chance.choice([5, 15, 30]), position=chance.choice([3, 20])) for n in range(3000)]
    rare = [candidate(-1, repo="small"), candidate(-2, language="rust"), candidate(-3, lines=900, position=200)]
    assert set(rare) < set(select(common + rare, 9))
    many = [candidate(n, repo=f"r{n % 20}" if n < 400 else "big", lines=chance.randrange(300)) for n in range(4000)]
    assert Counter(step.repo for step in select(many, 40)).most_common(1)[0][1] <= 6


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.integers(1, 300), st.integers(0, 99))),
    st.integers(1, 20),
)
def test_selection_fills_the_budget_whatever_the_order(facets, budget):
    candidates = [candidate(number, *row) for number, row in enumerate(facets)]
    chosen = select(candidates, budget)
    assert len(set(chosen)) == len(chosen) == min(budget, len(candidates))
    assert set(chosen) == set(select(candidates[::-1], budget)) <= set(candidates)


def test_label_filters_deduplicates_and_shows_its_work(tmp_path, capsys):
    folder = logs.write_logs(tmp_path / "logs")
    (folder / "copy.json").write_bytes((folder / "run0.json").read_bytes())
    odd = [("x", [("ls", "a\n"), ("big", "b\n" * 20_000), ("json", "{}" * 300)]), ("<script>", [("end", "c\n" * 300)])]
    (folder / "odd.json").write_text(json.dumps(logs.openai_chat(odd)[:-1]))
    out, page = folder / "labels.jsonl.gz", tmp_path / "labels.html"
    written = []
    for _ in range(2):  # the second run finds the first one's file among the logs
        with pytest.raises(SystemExit, match="0"):
            main(["label", str(folder), "max_steps=20", "--out", str(out), "--page", str(page)])
        written.append(out.read_bytes())
    said = capsys.readouterr().err
    for reason in (
        "4 outputs: a duplicate",
        "4 outputs: not among",
        "1 output: under",
        "1 output: over",
        "1 output: one line",
        "1 output: the agent wrote nothing",
    ):
        assert said.count(reason) == 2
    records = list(map(json.loads, gzip.decompress(written[0]).splitlines()))
    assert written[0] == written[1] and len(records) == 20
    assert all(record["labeller"]["method"] == "hindsight" and record["format_version"] == 1 for record in records)
    assert all(3 in record["kept_frags"] for record in records if record["labeller"]["turns"] > 1)
    html, count = page.read_text(), sum(len(record["kept_frags"]) for record in records)
    assert html.count('class="line kept"') == html.count('class="reason"') == count
    assert "the agent later quoted or edited it" in html and b"reasons" not in gzip.decompress(written[0])


def test_each_kept_line_has_its_reason():
    one = step(f"{PYTHON}KeyError: 'x'\n", command="python totals.py")
    turns = [turn("Open it.", "grep -rn lemon_total ."), turn("The fault is `koala_sum = add_up(rows, koala_rate)`.")]
    labels = hindsight_labels(one, turns)
    reasons = hindsight_reasons(one, turns, labels)
    assert list(map(bool, reasons)) == labels.tolist()
    by_line = dict(zip(map(str.strip, split_lines(one.output)), reasons, strict=True))
    assert by_line["koala_sum = add_up(rows, koala_rate)"] == "the agent later quoted or edited it"
    assert by_line["def koala_total(rows):"] == "it opens a definition with a kept line"
    assert by_line["KeyError: 'x'"] == "it is an error"


def test_label_never_overwrites_its_input(tmp_path):
    path = write_jsonl(logs.write_logs(tmp_path) / "corpus.jsonl", corpus())
    before = path.read_bytes()
    with pytest.raises(UserError, match="would be overwritten"):
        label_logs([str(tmp_path)], LabelSettings(), str(path), None, False)
    with pytest.raises(UserError, match="must be a file of its own"):
        label_logs([str(tmp_path / "run0.json")], LabelSettings(), str(path), str(path), False)
    assert path.read_bytes() == before
    with pytest.raises(UserError, match="is a log"):
        label_logs([str(tmp_path)], LabelSettings(), None, str(path.rename(tmp_path / "log.html")), False)


def test_training_reads_raw_logs_as_it_reads_their_labels(tmp_path):
    folder, settings = logs.write_logs(tmp_path / "logs"), LabelSettings(max_steps=18)
    label_logs([str(folder)], settings, str(tmp_path / "labels.jsonl"), None, False)
    raw, labelled = (
        read_corpus(str(path), None, SplitSettings(), settings) for path in (folder, tmp_path / "labels.jsonl")
    )
    assert all(one.by_hindsight for one in (*raw.steps, *labelled.steps))
    assert raw.fingerprint == labelled.fingerprint and raw.held_out == labelled.held_out
    assert len(raw.steps) == 18 and 0 < sum(raw.held_out) < 9 and len({one.run for one in raw.steps}) == 6
    steps = {n: one for path in raw.shards.write(tmp_path / "shards", 8) for n, one in read_shard(path).items()}
    assert all(one.reply and raw.steps[n].line_chars.sum() == len(one.output) for n, one in steps.items())


def test_labels_are_never_replaced_or_dropped_unasked(tmp_path):
    records = corpus()
    write_jsonl(tmp_path / "1.jsonl", records)
    (tmp_path / "README.md").write_text("About")
    assert len(read_corpus(str(tmp_path), None, SplitSettings()).steps) == 18
    (tmp_path / "2.parquet").write_text("damaged")
    with pytest.raises(UserError, match=r"2\.parquet: cannot be read"):
        read_corpus(str(tmp_path), None, SplitSettings())
    del records[0]["kept_frags"]
    with pytest.raises(UserError, match=r"3\.jsonl:2: has labels, but the first record"):
        read_corpus(str(write_jsonl(tmp_path / "3.jsonl", records)), None, SplitSettings())


@pytest.mark.slow
def test_ray_data_gives_the_same_steps_and_labels(tmp_path, monkeypatch, capsys):
    (logs.write_logs(tmp_path / "logs") / "notes.txt").write_text("hello")
    with ray_session(), ray_fan_out("always") as fan_out:
        monkeypatch.chdir(tmp_path)
        assert list(step_lines(["logs"], fan_out)) == list(step_lines(["logs"]))
        sources, settings = find_sources(["logs"]), LabelSettings(max_steps=9)
        on_ray, here = list(labelled_records(sources, settings, fan_out)), list(labelled_records(sources, settings))
    assert on_ray == here and len(here) == 9
    said = capsys.readouterr().err
    assert said.count("on Ray Data") == 3 and said.count("skipped logs/notes.txt") == 4
