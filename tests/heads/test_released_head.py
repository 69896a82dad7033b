"""A head that commit 158b2ba stored, and the scores that the code of that commit gave with it in float32.

A change to the cues, the prompt or the network that moves these scores breaks users' heads too.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from raypruner.heads.saved_head import SavedHead
from raypruner.logs.step import Call, Message, Step
from raypruner.pruning.pruner import Pruner

RELEASED = Path(__file__).with_name("released")
CASES = [json.loads(line) for line in (RELEASED / "scores.jsonl").read_bytes().splitlines()]
# Features are rounded to 16 bits, and another CPU may round a few of them the other way.
TOLERANCE = 3e-3


@pytest.fixture(scope="module")
def scorer():
    saved = SavedHead.load(RELEASED / "head")
    return Pruner.load(replace(saved, backbone=replace(saved.backbone, precision="float32"))).scorer


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_stored_head_gives_the_scores_that_it_gave(scorer, case):
    step = Step.from_dict(case)
    reply = Message("assistant", case["reply"], (Call("bash", {"command": case["reply_command"]}),))
    [reading] = scorer.read([step])
    assert scorer.score(step, reading) == pytest.approx(case["without_reply"], rel=TOLERANCE)
    assert scorer.score(replace(step, reply=reply), reading) == pytest.approx(case["with_reply"], rel=TOLERANCE)
