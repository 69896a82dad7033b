"""The heads in the package."""

import io
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from raypruner.heads.metrics import line_metrics
from raypruner.logs.step import Call, Message, Step
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.target import Target
from raypruner.support.settings import load_settings
from raypruner.tracking.registry import SHIPPED, load_head
from raypruner.training.corpus import BUNDLED_SAMPLE
from raypruner.training.settings import JobSettings
from services import REPOSITORY, call

RECORDS = [json.loads(line) for line in Path(BUNDLED_SAMPLE).read_bytes().splitlines()]
LONGEST = max(RECORDS, key=lambda record: len(record["tool_response"]))


@pytest.fixture(scope="module")
def fast():
    return Pruner.load(load_head("fast"))


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_head_is_small_and_of_its_recipe(name):
    head, recipe = load_head(name), load_settings(JobSettings, name)
    assert head.backbone is None
    assert replace(head.config, threshold=0.5) == recipe.head
    assert sum(path.stat().st_size for path in (REPOSITORY / "platform/raypruner/heads" / name).iterdir()) < 15e6


def test_it_finds_the_needed_lines_of_the_sample_which_it_has_not_seen(fast):
    steps = [Step.from_dict(record) for record in RECORDS]
    found = list(map(fast.scorer.assess, steps, fast.scorer.read(steps)))
    scores, chances = np.concatenate([one.scores for one in found]), np.concatenate([one.chances for one in found])
    labels = [n in record["kept_frags"] for record in RECORDS for n in range(1, record["total_lines"] + 1)]
    # A score also weighs the line's length, so it is the chance that tells needed lines from others.
    assert line_metrics(chances, np.array(labels), 0.5)["auc"] > 0.8
    assert line_metrics(scores, np.array(labels), fast.scorer.threshold)["recall"] > 0.9


def test_a_higher_recall_keeps_more_and_a_budget_is_kept(fast):
    step = Step.from_dict(LONGEST)
    [reading] = fast.scorer.read([step])
    low, high = (fast.decide(step, reading, Target(recall=recall)) for recall in (0.7, fast.scorer.recall))
    assert set(low.kept_lines) < set(high.kept_lines)
    assert fast.decide(step, reading).text == high.text
    assert {n for n, score in enumerate(low.line_scores, 1) if score > low.threshold} <= set(low.kept_lines)
    assert 0.2 < len(fast.decide(step, reading, Target(budget=0.4)).text) / len(step.output) <= 0.4


@pytest.mark.parametrize(("command", "least"), [("pytest", 0.25), ("cat a.py", 0.5)])
def test_an_output_that_was_read_stays_whole_unless_enough_goes(fast, command, least):
    unread = replace(Step.from_dict(LONGEST), call=Call("bash", {"command": command}))
    read, [reading] = replace(unread, reply=Message("assistant", "Hm.")), fast.scorer.read([unread])
    unguarded, cuts = Pruner(fast.scorer, GuardConfig(min_cut=0, min_code_cut=0)), []
    for target in (Target(recall=1 - 0.9**power) for power in range(1, 80)):
        text = unguarded.decide(read, reading, target).text
        cuts.append(1 - len(text) / len(read.output))
        assert fast.decide(read, reading, target).text == (text if cuts[-1] >= least else read.output)
        assert fast.decide(unread, reading, target) == unguarded.decide(unread, reading, target)
    assert any(0 < cut < least for cut in cuts) and max(cuts) > least


def test_the_next_turn_is_used_only_when_asked_for(fast, tmp_path, capsys):
    lines, [before] = LONGEST["tool_response"].splitlines(), fast.score([Step.from_dict(LONGEST)])
    dull = min((n for n, line in enumerate(lines) if len(line.split()) > 5), key=before.__getitem__)
    reply = {"role": "assistant", "content": f"The bug is in `{lines[dull]}`."}
    (path := tmp_path / "steps.jsonl").write_text(json.dumps({**LONGEST, "next_turn": [reply]}))
    for option in ([], ["--use-next-turn"]):
        assert call("prune", "--steps", path, "--head", "fast", *option) == 0
    without, with_reply = (json.loads(line)["line_scores"] for line in capsys.readouterr().out.splitlines())
    assert without == pytest.approx(before, abs=1e-3)
    assert with_reply[dull] > 2 * without[dull]


def test_the_manuals_two_goals_keep_different_lines_of_one_file(monkeypatch, capsys):
    examples = re.findall(r"\$ raypruner (prune .*) < (\S+)\n", (REPOSITORY / "docs/pruning.md").read_text())
    kept = []
    for command, path in examples:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((REPOSITORY / path).read_bytes())))
        assert call(*shlex.split(command)) == 0
        printed = capsys.readouterr().out
        kept.append((".sub(" in printed, "error.errors()" in printed))
    assert kept == [(False, True), (True, False)]
