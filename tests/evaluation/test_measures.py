"""Cut at a recall, intervals, and use recall, against values worked out by hand."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypruner.evaluation.labelled_lines import LabelledLines
from raypruner.evaluation.tables import with_interval
from raypruner.evaluation.uses import FirstUses
from raypruner.heads.metrics import Ranking
from raypruner.logs.run import Run
from raypruner.logs.step import Call, Message

SOURCE = "def load(path):\n    text = read_text(path, encoding)\n    return parse_rows(text, strict)\n"


def test_the_cut_counts_characters_and_ties_go_together():
    scores = np.array([0.9] * 9 + [0.5, 0.3, 0.3, 0.1])
    labels = np.array([1] * 9 + [0, 1, 0, 0])
    found = Ranking(scores, labels, np.array([10] * 9 + [20, 30, 40, 20])).measures(0.5)
    assert (found["cut_at_90"], found["cut_at_95"]) == pytest.approx((110 / 200, 20 / 200))
    assert (found["precision"], found["recall"]) == (1, 0.9)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1), st.floats(0.01, 1))
def test_the_threshold_for_a_recall_is_the_highest_that_reaches_it(lines, recall):
    scores, labels = np.array([(5, True), *lines]).T
    kept = scores > Ranking(scores / 10, labels).threshold_for(recall) * 10
    assert kept[labels == 1].mean() >= recall - 1e-9
    assert (kept & (scores > scores[kept].min()))[labels == 1].mean() < recall


def test_intervals_resample_runs_and_seeds_not_lines():
    labels, chars = [np.arange(1000) % 2 == 0] * 4, [np.ones(1000)] * 4
    right, half = np.concatenate(labels).astype(float), np.concatenate([*labels[:2], ~labels[2], ~labels[3]]) * 1.0
    one_run, four_runs = (LabelledLines.join(labels, chars, list(runs)) for runs in ("aaaa", "abcd"))
    assert one_run.intervals([(half, 0.5)])["recall"] == (0.5, 0.5, 0.5)
    assert four_runs.intervals([(half, 0.5)])["recall"] == (0.5, 0, 1)
    assert one_run.intervals([(half, 0.5), (right, 0.5)])["recall"] == (0.75, 0.5, 1)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(0, 9), st.sampled_from("abc")), min_size=1))
def test_best_f1_is_at_least_f1_when_each_output_has_its_own_threshold(rows):
    scores, labels, thresholds, runs = map(np.array, zip(*rows, strict=True))
    lines = LabelledLines.join(labels[:, None], np.ones((len(rows), 1)), runs)
    found = lines.ranking(scores).measures(thresholds)
    assert found["best_f1"] >= found["f1"]


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted), st.sampled_from(["f1", "cut_at_90"]))
def test_a_rounded_mean_lies_in_its_rounded_interval(values, name):
    mean, low, high = map(float, re.findall(r"[\d.]+", with_interval(name, values[1], values[0], values[2])))
    assert low <= mean <= high


def run_of(*turns):
    """Each turn is a command and its output."""
    messages = [Message("user", "Fix it.")]
    for command, output in turns:
        messages += [Message("assistant", "", (Call("bash", {"command": command}),)), Message("tool", output)]
    return Run(tuple(messages))


def test_an_edit_by_line_number_is_a_use_and_a_short_quote_is_none():
    numbered = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(SOURCE.splitlines(), 10))
    commands = "echo def load", "sed -i '11,12d' a.py", "sed -i '10d' b.py"
    uses = FirstUses(run_of(("nl a.py", numbered), *((command, "") for command in commands)))
    assert [[use.words[0] for use in uses.of_turn(start)] for start in (3, 5, 7)] == [[], ["return", "text"], []]
