"""Saved heads, the Python interface and `raypruner prune`."""

import io
import json
import shutil
import sys

import pytest

from examples import AWKWARD_OUTPUTS, listing, record, step, write_jsonl
from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.target import Target
from raypruner.support.errors import UserError
from raypruner.text.lines import split_lines
from services import call


@pytest.fixture(scope="module")
def pruner(head_folder):
    return Pruner.load(SavedHead.load(head_folder), GuardConfig(min_chars=500))


@pytest.mark.parametrize("kind", AWKWARD_OUTPUTS)
def test_kept_lines_come_back_byte_for_byte(pruner, kind):
    output = listing(20) + AWKWARD_OUTPUTS[kind]
    lines, pruned = split_lines(output), pruner.prune(step(output))
    kept = [line for line in split_lines(pruned.text) if not line.startswith("(filtered ")]
    assert kept == [lines[number - 1] for number in pruned.kept_lines]
    assert len(pruned.line_scores) == len(lines)
    assert {n for n, score in enumerate(pruned.line_scores, 1) if score > 0.5} <= set(pruned.kept_lines)
    assert len(pruned.text) < len(output)


def test_an_output_of_many_windows_is_scored_to_its_end(pruner):
    pruned = pruner.prune(step(listing(600)))
    assert pruned.skipped is None
    assert len(set(pruned.line_scores[-50:])) == 50


def test_the_task_changes_the_scores_and_neighbours_do_not(pruner):
    steps = [step(), step(task="Add a cache."), step(listing(30))]
    together = pruner.score(steps)
    assert together[0] != pytest.approx(together[1], abs=1e-2)
    assert together == [pytest.approx(pruner.score([one])[0], abs=5e-3) for one in steps]


def test_threshold_zero_keeps_everything(pruner):
    pruned = pruner.prune(step(), Target(threshold=0))
    assert (pruned.text, pruned.skipped) == (listing(), "threshold_zero")


def test_a_head_follows_its_backbone_to_a_new_folder_and_refuses_another(head_folder, save_backbone, tmp_path):
    saved = SavedHead.load(head_folder)
    moved = shutil.copytree(saved.backbone.model, tmp_path / "moved")
    assert saved.with_verified_backbone(str(moved)).backbone.model == str(moved)
    with pytest.raises(UserError, match=f"the head is for .*{saved.backbone.revision}, not"):
        saved.with_verified_backbone(str(save_backbone(seed=1)))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 3}, "newer raypruner"), ({"head": {"length_embedding": False}}, "not a head")],
)
def test_a_head_loads_strictly(head_folder, tmp_path, change, message):
    folder = shutil.copytree(head_folder, tmp_path / "head")
    (folder / "head.json").write_text(json.dumps(json.loads((folder / "head.json").read_text()) | change))
    with pytest.raises(UserError, match=message):
        SavedHead.load(folder)


def test_prune_answers_each_record_in_order(pruner, head_folder, tmp_path, capsys):
    outputs = [listing(20 + n) if n % 5 else "short\n" for n in range(20)]
    path = write_jsonl(tmp_path / "steps.jsonl", map(record, outputs))
    assert call("prune", "--steps", path, "--head", head_folder, "guards.min_chars=500") == 0
    printed = capsys.readouterr()
    answers = [json.loads(line) for line in printed.out.splitlines()]
    assert [answer["original_chars"] for answer in answers] == list(map(len, outputs))
    assert [answer["skipped"] for answer in answers] == ["short", None, None, None, None] * 4
    assert answers[19]["line_scores"] == pytest.approx(pruner.score([step(outputs[19])])[0], abs=5e-3)
    assert f"head: {head_folder}" in printed.err


def test_prune_filters_standard_input_and_keeps_its_bytes(head_folder, monkeypatch, capsysbinary):
    error = b"OSError: caf\xe9 \xff\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listing().encode() + error)))
    assert call("prune", "--goal", "Fix it.", "--head", head_folder, "guards.min_chars=500") == 0
    printed = capsysbinary.readouterr().out
    assert b"(filtered " in printed
    assert printed.endswith(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prune"], "give either --steps"),
        (["prune", "--steps", "absent.jsonl"], "absent.jsonl: no such file"),
        (["prune", "--goal", "x", "guards.min_char=3"], "guards.min_char: unknown key"),
        (["prune", "--goal", "x", "--recall", "0.9", "--budget", "0.5"], "give only one of recall and budget"),
        (["prune", "--goal", "x", "--use-next-turn"], "--use-next-turn: needs --steps"),
        (["serve", "--port", "0", "--head", "/absent"], "--head: /absent is no folder"),
        (["train", "--config=line", "backbone.model=/absent"], "backbone.model: /absent is no folder"),
        (["train", "--config=default", "backbone.layer=4"], "backbone, context: a light head reads no backbone"),
        (["train", "--config=line", "runs=logs"], "runs: only a head of kind light"),
        (["train", "data=absent.jsonl"], "absent.jsonl: no such file"),
        (["train", "train.epoch=1"], "train.epoch: unknown key"),
        (["register", "absent"], "absent: not a finished run"),
    ],
)
def test_bad_input_gives_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAYPRUNER_HOME", str(tmp_path))
    assert call(*arguments) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {message}")
