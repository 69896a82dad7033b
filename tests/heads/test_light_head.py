"""The light head: its cues, its ranking, and its way from training to ONNX."""

import itertools
import json
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from examples import AWKWARD_OUTPUTS, corpus, listing, step
from raypruner.heads.light.cues import cues_of
from raypruner.heads.light.network import _logistic_fit
from raypruner.heads.light.ranking import line_scores
from raypruner.heads.light.recent import Recent
from raypruner.heads.light.scorer import graph_inputs
from raypruner.heads.light.structure import Role, Structure
from raypruner.heads.saved_head import SavedHead
from raypruner.logs.step import Call, Message, Step
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.text.lines import split_lines
from raypruner.training import stages
from raypruner.training.settings import JobSettings
from raypruner.training.task import TrainingTask

REPLY = Message("assistant", "It is `alpha = compute(value, 5)`.", (Call("Edit", {"old_string": "beta"}),))


@pytest.mark.parametrize("output", [*AWKWARD_OUTPUTS.values(), "@@\n+", "@@\n-\n+", "diff --git\n", "²³:1:\n"])
def test_any_output_has_finite_cues_for_each_line(output):
    cues, count = cues_of(replace(step(output), reply=REPLY)), len(split_lines(output))
    assert all(np.isfinite(array).all() for array in cues)
    assert {len(array) for name, array in cues._asdict().items() if name.startswith("line")} == {count}


@given(
    st.lists(st.sampled_from(["@@ -1 +1 @@", "+a", "-", " }", "", "  if x {", "a.go:3:b", "7\tdef f():"]), min_size=1)
)
def test_every_span_lies_within_the_output(lines):
    spans = Structure("\n".join(lines) + "\n").spans() + np.arange(len(lines))[:, None, None]
    assert (spans[..., 0] >= 0).all() and (spans[..., 0] <= spans[..., 1]).all() and spans.max() <= len(lines)


def test_a_diff_has_the_structure_of_its_code():
    found = Structure("diff --git a/x.go b/x.go\n@@ -1,3 +1,3 @@\n func f() {\n-\told()\n+\tnew()\n }\ny.go:4:hit\n")
    assert list(found.roles[2:]) == [Role.UNCHANGED, Role.REMOVED, Role.ADDED, Role.UNCHANGED, Role.HIT]
    assert list(found.layout.parents[3:6]) == [2, 2, 2]
    assert found.paths == ["b/x.go"] * 6 + ["y.go"]


def test_the_reply_changes_only_its_own_cues():
    before, after = cues_of(step()), cues_of(replace(step(), reply=REPLY))
    changed = {name for name in before._fields if not np.array_equal(getattr(before, name), getattr(after, name))}
    assert changed == {"line_reply", "word_reply"}
    assert not before.line_reply.any() and not before.word_reply.any()


def test_the_history_is_sorted_by_kind_whatever_the_agent():
    script = 'const r = await tools.exec_command({cmd:"rg -n \\"parseHeader\\" src",workdir:"/a/b"}); text(r.output)'
    calls = Call("exec", {"input": script}, "1"), Call("edit", {"filePath": "a.ts", "newString": "retryCount"}, "2")
    history = Message("user", "Old task."), Message("assistant", "", calls), Message("user", "Now the cache.")
    sources = Recent(Step(history, "", Call("Read", {"file_path": "a.ts"}), "x\n")).sources()
    assert sources["request"][0].words == {"Now", "the", "cache"}
    assert sources["last_search"][0].words == {"parseHeader"}
    assert "retryCount" in sources["last_edits"][0].words


@pytest.mark.parametrize("filler", ["/a", "a.", "grep -a ", "\\", "`", " ", "a-1", "cd ", "1:"])
def test_hostile_text_takes_little_time(filler):
    text = filler * 50_000
    call = Call("bash", {"command": text}, "1")
    history = Message("user", text), Message("assistant", text, (call,)), Message("tool", text, call_id="1")
    started = time.process_time()
    cues_of(Step(history, text, call, f"{text}\n" * 3))
    assert time.process_time() - started < 3


@given(st.lists(st.tuples(st.floats(0.01, 1), st.integers(1, 200)), min_size=1, max_size=8), st.floats(0.05, 0.9))
def test_a_threshold_gives_the_best_choice_of_lines_at_its_price(lines, threshold):
    (worth, chars), marker, price = np.array(lines).T, 30, 50 / threshold - 50

    def value(kept):
        gaps = sum(not is_kept for is_kept, _ in itertools.groupby(kept))
        return (worth * price - chars) @ kept - marker * gaps

    best = max(map(value, itertools.product([False, True], repeat=len(lines))))
    # Scores are interpolated between prices, so a line that is all but indifferent may fall on either side.
    assert value(line_scores(worth, chars, marker) > threshold) >= best - 0.1 * (chars.sum() + marker)


def test_a_short_line_in_a_gap_goes_with_the_gap():
    worth, chars = np.array([0.9, 0.01, 0.01, 0.1, 0.01, 0.01, 0.9]), np.array([40, 80, 80, 2, 80, 80, 40])
    assert list(line_scores(worth, chars, 0) > 0.3) == [True, False, False, True, False, False, True]
    assert list(line_scores(worth, chars, 30) > 0.3) == [True, False, False, False, False, False, True]


def test_the_correction_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.normal(-2, 1.5, 50_000)
    targets = rng.random(len(true)) < 1 / (1 + np.exp(-true))
    assert _logistic_fit(2 * true + 1, targets) == pytest.approx([0.5, -0.5], abs=0.05)


def run_that_edits(number):
    """The agent views a file, and three turns later edits its fourth line."""
    output = "".join(f"setting_{number}_{n} = load_the_value(from_place, {n})\n" for n in range(60))
    edit = {"name": "Edit", "arguments": json.dumps({"old_string": split_lines(output)[3]})}
    view = {"name": "bash", "arguments": '{"command": "cat settings.py"}'}
    messages = [{"role": "user", "content": f"Change setting {number}."}]
    for turn, (call, answer) in enumerate([(view, output), (view, "none\n"), (edit, "done\n")]):
        messages.append({"role": "assistant", "content": "", "tool_calls": [{"id": f"c{turn}", "function": call}]})
        messages.append({"role": "tool", "tool_call_id": f"c{turn}", "content": answer})
    return {"run_id": f"run{number}", "repo": f"owner__repo{number}", "messages": messages}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A head from the job's own stages, on two files of labels and one of whole runs."""
    folder, records = tmp_path_factory.mktemp("light"), corpus()
    for name, rows in {"a": records[:9], "b": records[9:], "runs": map(run_that_edits, (0, 1, 9))}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = [f"data=[{folder}/a.jsonl,{folder}/b.jsonl]", f"runs={folder}/runs.jsonl", f"storage={folder}"]
    recipe = ["head.folds=2", "head.size=16", "train.batch_size=4", "train.epochs=8"]
    settings, read, _ = stages.prepare(load_settings(JobSettings, "default", data + recipe))
    train, validation, _ = stages.prefill_samples(settings, read, read.shards.write(folder, 8), None, None, None)
    parts = settings.backbone, settings.context, settings.head, settings.train
    task = TrainingTask(None, train, validation, *parts, folder, folder)
    trainer = task.trainer(torch.device("cpu"))
    list(trainer.fit(validation))
    task.save_head(trainer)
    return task, trainer, SavedHead.load(folder / "head")


def test_whole_runs_teach_later_edits_and_share_their_repositorys_fold(trained):
    task, _, _ = trained
    extra, folds = task.train[len(task.validation) :], {sample.group: sample.fold for sample in task.validation}
    assert len(task.validation) == 18 and all(sample.is_labelled for sample in task.validation)
    assert [(list(np.flatnonzero(sample.quoted)), sample.is_labelled) for sample in extra] == [([3], False)] * 3
    assert [sample.fold for sample in extra] == [folds["owner__repo0"], folds["owner__repo1"], 2]


def test_hindsight_stands_in_for_the_labels_of_a_runs_other_outputs(trained):
    task, _, _ = trained
    chances = task.train[-1].labels
    assert chances[3] == 1 and all(0 < chance < 0.5 for chance in np.delete(chances, 3))


def samples_from(folder, *overrides):
    settings, read, _ = stages.prepare(load_settings(JobSettings, "default", [f"storage={folder}", *overrides]))
    return stages.prefill_samples(settings, read, read.shards.write(folder, 8), None, None, None)[:2]


def test_data_teaches_later_edits_without_being_named_in_runs_and_val_teaches_nothing(tmp_path):
    for name, numbers in {"data": range(6), "val": range(6, 9)}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(run_that_edits(n)) + "\n" for n in numbers))
    train, validation = samples_from(
        tmp_path, f"data={tmp_path}/data.jsonl", f"val={tmp_path}/val.jsonl", "labels.max_steps=1"
    )
    assert [list(np.flatnonzero(sample.quoted)) for sample in train + validation] == [[3]] * 5
    assert [sample.is_labelled for sample in train] == [True, False, False, False]  # three for each labelled one
    assert {sample.group for sample in train} <= {f"owner__repo{number}" for number in range(6)}


def test_a_member_learns_nothing_from_its_own_fold(trained):
    task, trainer, _ = trained
    [batch] = trainer._loader.batches([[sample for sample in task.train if sample.fold == 0]])
    [gradient] = torch.autograd.grad(trainer.head.losses(batch, trainer._loss).sum(), trainer.head.exit.weight)
    assert not gradient[0].any() and gradient[1].any()


def test_the_saved_head_learnt_the_labels_and_has_no_backbone(trained):
    task, trainer, saved = trained
    assert trainer.history[-1]["val_auc"] > 0.95
    assert saved.backbone is None
    assert json.loads((task.run_folder / "head/head.json").read_text())["format_version"] == 2
    assert b"site-packages" not in saved.weights["graph"].tobytes()
    scorer, new = saved.scorer(), step(listing(50, seed=4))
    found = scorer.assess(new, *scorer.read([new]))
    assert [chance > 0.5 for chance in found.chances] == ["keep" in line for line in split_lines(new.output)]


@pytest.mark.parametrize("output", [listing(70), "one line", "\n", "{}\n[]\n"])
def test_the_graph_computes_what_torch_does(trained, output):
    _, trainer, saved = trained
    cues = cues_of(replace(step(output), reply=REPLY))
    with torch.no_grad():
        expected = trainer.head.eval()({name: torch.from_numpy(array) for name, array in graph_inputs(cues).items()})
    assert saved.scorer().member_logits(cues) == pytest.approx(expected.numpy(), abs=1e-4)


def test_a_sample_scores_the_same_in_any_batch(trained):
    task, trainer, _ = trained
    together, alone = trainer.predict(task.validation[:4])[0], trainer.predict(task.validation[3:4])[0]
    assert together[:, -alone.shape[1] :] == pytest.approx(alone, abs=1e-3)


def test_a_long_output_is_read_in_parts_and_can_be_stopped_between_them(trained):
    scorer, long, asked = trained[2].scorer(), step(listing(2500)), []
    assert len(scorer.read([long], lambda: asked.append(1))[0]) == 2500 and len(asked) == 3
    with pytest.raises(TimeoutError):
        scorer.read([long], lambda: True)


def test_a_damaged_graph_is_refused_by_name(trained):
    saved = trained[2]
    with pytest.raises(UserError, match="not a head"):
        replace(saved, weights=saved.weights | {"graph": saved.weights["graph"][:999]}).scorer()
