"""Hindsight labels follow what matters in runs with a person: the latest request, edits and whole outputs."""

import numpy as np

from raypruner.labelling.hindsight import hindsight_labels, shipped_weights, signals, style_of
from raypruner.logs.step import Call, Message, Step
from raypruner.text.layout import Layout
from raypruner.text.lines import split_lines

NAMES = [first + second for first in ("apple", "brick", "cloud", "delta", "eagle") for second in "ABCDEFGHIJKL"]
SOURCE = "".join(
    f"func {name}Total(rows Rows) int {{\n\t{name}Sum := addUp(rows, {name}Rate)\n\treturn {name}Sum\n}}\n\n"
    for name in NAMES
)
GO_ON = Message("assistant", "Next.")


def read(path="totals.go", history=()):
    return Step((Message("user", "Tidy the project."), GO_ON, *history), "", Call("Read", {"file_path": path}), SOURCE)


def edit(text):
    return Message("assistant", "", (Call("Edit", {"file_path": "totals.go", "old_string": text}),))


def kept(step, *turns):
    labels = hindsight_labels(step, turns)
    return [line.strip() for line, keep in zip(split_lines(SOURCE), labels, strict=True) if keep]


def test_an_output_that_is_never_pruned_is_kept_whole():
    assert hindsight_labels(read("skills/release/SKILL.md"), [GO_ON]).all()
    assert hindsight_labels(read(), [GO_ON]).mean() < 0.5


def test_the_latest_request_favours_the_functions_that_share_its_words():
    def scores(step):
        weights = shipped_weights()[style_of(step)]
        return sum(weights[name] * signal for name, signal in signals(step, [GO_ON], Layout.of(SOURCE)).items())

    rise = scores(read(history=[Message("user", "Now round the cloud prices up.")])) - scores(read())
    of_cloud = np.array(["cloud" in line for line in split_lines(SOURCE)])
    assert rise[of_cloud].mean() > rise[~of_cloud].mean() + 0.1


def test_a_later_edit_keeps_the_lines_around_it():
    assert "return deltaFSum" not in kept(read(), GO_ON, GO_ON)
    assert "return deltaFSum" in kept(read(), GO_ON, edit("deltaFSum := addUp(rows, deltaFRate)"))


def test_an_earlier_edit_is_evidence():
    found = signals(read(history=[edit("brickBSum")]), [GO_ON], Layout.of(SOURCE))
    assert found["edited_before"].all()
    assert "brickBSum" in split_lines(SOURCE)[found["edits_code"].argmax()]


def test_a_shell_called_bash_has_the_weights_of_the_agent_that_owns_it():
    def style(*earlier):
        calls = tuple(Call(name, {}) for name in earlier)
        return style_of(Step((Message("assistant", "", calls),), "", Call("bash", {"command": "ls"}), SOURCE))

    assert [style("bash"), style("read"), style_of(read())] == ["autonomous", "interactive", "interactive"]
