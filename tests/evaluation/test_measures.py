"""Cut at a recall, intervals, use recall and cost, against values worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypruner.evaluation.labelled_lines import LabelledLines
from raypruner.evaluation.uses import later_uses
from raypruner.heads.metrics import Ranking
from raypruner.logs.run import Run
from raypruner.logs.step import Call, Message
from raypruner.pruning.prices import CacheSettings, Prices, PromptCache, shared_messages

SOURCE = "def load(path):\n    text = read_text(path, encoding)\n    return parse_rows(text, strict)\n"
QUOTE = "return parse_rows(text, strict)"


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


def run_of(*turns):
    """Each turn is a command and its output."""
    messages = [Message("user", "Fix it.")]
    for command, output in turns:
        messages += [Message("assistant", "", (Call("bash", {"command": command}),)), Message("tool", output)]
    return Run(tuple(messages))


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([("ls", "a.py"), (f"replace '{QUOTE}'", "")], {2: {(2,): 5}}),
        ([(f"replace '{QUOTE}'", "")], {}),  # the next message has read the output whole
        ([("tail a.py", SOURCE), ("ls", "a.py"), (f"replace '{QUOTE}'", "")], {4: {(2,): 7}}),  # a newer output has it
        ([("pytest", f"a.py:3: in load {QUOTE} failed"), (f"replace '{QUOTE}'", "")], {}),
        ([("ls", "a.py"), ("echo def load", "")], {}),  # too short to be a quote
    ],
)
def test_what_counts_as_a_later_use(turns, expected):
    assert later_uses(run_of(("cat a.py", SOURCE), *turns)) == expected


def test_an_edit_by_line_number_is_a_use():
    numbered = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(SOURCE.splitlines(), 10))
    run = run_of(("nl a.py", numbered), ("ls", "b"), ("sed -i '11,12d' a.py", ""), ("sed -i '10d' b.py", ""))
    assert later_uses(run) == {2: {(1,): 5, (2,): 5}}


def cost(*prompts, **cache):
    """Each letter is a message of 100 tokens."""
    prices, settings = (
        Prices(input=1e6, read=0.1, write=1.25),
        CacheSettings(**{"min_tokens": 0, "step_tokens": 1, **cache}),
    )
    sizes = [[100] * len(prompt) for prompt in prompts]
    shared = list(map(shared_messages, ["", *prompts], [*prompts, prompts[-1]]))
    requests = [map(PromptCache(settings, marks).charge, sizes, shared, shared[1:]) for marks in (False, True)]
    return sum(map(sum, sizes)), *(pytest.approx(sum(prices.of(*one) for one in run)) for run in requests)


def test_a_growing_prompt_is_paid_for_once_and_then_read():
    assert cost("a", "abc", "abcde") == (900, 500 + 40, 625 + 40)
    assert cost("a", "abc", "abcde", min_tokens=200) == (900, 600 + 30, 100 + 625 + 30)


def test_a_rewritten_message_takes_all_after_it_out_of_the_cache():
    # The breakpoint of the second prompt stays before `c`, which is about to change.
    assert cost("a", "abc", "abXde") == (900, 600 + 30, 125 * 5 + 100 + 30)
    assert cost("abc", "Xbcd") == (700, 700, 300 + 500)
