"""The line head: its cues, its folds and its calibration."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from examples import AWKWARD_OUTPUTS, corpus, listing, step
from raypruner.backbone.config import ContextConfig
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.features.extract import Extractor
from raypruner.features.store import FeatureStore
from raypruner.heads.calibration import Calibration
from raypruner.heads.cues.table import REPLY_WIDTH, WIDTH, cue_table
from raypruner.heads.line_head import line_chars
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.token_head import HeadConfig
from raypruner.logs.step import Message, Step
from raypruner.pruning.pruner import Pruner
from raypruner.text.layout import Layout
from raypruner.text.lines import split_lines
from raypruner.training.batches import NO_FOLD, Sample
from raypruner.training.config import TrainConfig
from raypruner.training.corpus import Labelled
from raypruner.training.folds import deal_folds
from raypruner.training.settings import SplitSettings
from raypruner.training.task import TrainingTask

CPU, CONTEXT = torch.device("cpu"), ContextConfig("short")
JAVA = """\
public class Cart {
    /** Sums the lines. */
    public Money totalPrice(List<Line> lines) {
        return sum(lines);
    }

    void clear() {
        lines.clear();
    }
}
"""


def test_the_layout_of_java_with_line_numbers():
    layout = Layout.of("".join(f"{number:6}\t{line}" for number, line in enumerate(split_lines(JAVA), 7)))
    assert [name for name in layout.names if name] == ["Cart", "totalPrice", "clear"]
    assert layout.parents.tolist()[:9] == [0, 0, 0, 2, 2, 2, 0, 6, 6]
    assert (layout.numbers[0], np.flatnonzero(layout.prose).tolist()) == (7, [1])


@given(
    st.lists(st.sampled_from([*AWKWARD_OUTPUTS.values(), JAVA, '"""\n']) | st.text(min_size=1), min_size=1), st.text()
)
def test_any_output_has_finite_cues_and_the_reply_changes_only_its_own(parts, reply):
    before = step("".join(parts))
    (cues, links), (with_reply, _) = cue_table(before), cue_table(replace(before, reply=Message("assistant", reply)))
    lines = split_lines(before.output)
    assert cues.shape == (len(lines), WIDTH) and np.isfinite(with_reply).all()
    assert (cues[:, :-REPLY_WIDTH] == with_reply[:, :-REPLY_WIDTH]).all() and not cues[:, -REPLY_WIDTH:].any()
    assert ((links >= 0) & (links <= np.arange(len(lines))[:, None])).all()
    assert line_chars(torch.from_numpy(cues)).tolist() == pytest.approx(list(map(len, lines)), rel=0.01)


def test_a_calibration_favours_code_and_distrusts_hindsight():
    scores, in_code = np.random.default_rng(0).beta(2, 2, (1, 6000)), np.arange(6000) % 2 == 0
    needed, with_reply = np.ones(6000), np.vstack([scores, scores**0.5])

    def recalls(by_hindsight):
        calibration = Calibration.measure(with_reply, needed, in_code, 4, by_hindsight)
        kept = scores[0] > np.where(in_code, *(calibration.threshold_for(0.88, False, code) for code in (True, False)))
        return kept.mean(), kept[in_code].mean(), calibration.with_reply == calibration.without_reply

    assert recalls(False) == (pytest.approx(0.88, abs=1e-3), pytest.approx(0.97, abs=0.02), False)
    assert recalls(True)[::2] == (pytest.approx(0.98, abs=1e-3), True)


def test_folds_hold_whole_repositories_and_are_even():
    steps = [Labelled(f"task{n}", f"repo{n % 7}", np.zeros(1)) for n in range(70)]
    folds = deal_folds(steps, 3, SplitSettings())
    assert len(set(zip((one.repo for one in steps), folds, strict=True))) == 7
    assert sorted(np.bincount(folds)) == [20, 20, 30]


@pytest.fixture(scope="module")
def train(backbone, tmp_path_factory):
    """Trains on the corpus in two folds. `relabel` changes the labels of the second."""
    folder, records = tmp_path_factory.mktemp("line-head"), corpus(4)
    reply = {"next_turn": [{"role": "assistant", "content": "keep"}]}
    steps, store = [Step.from_dict(record | reply) for record in records], FeatureStore(folder / "features")
    prompts = PromptBuilder.load(backbone, CONTEXT)
    keys = Extractor(backbone, prompts, lambda: Backbone(load_model(backbone, CPU)), store, True).extract([steps]).keys

    def run(relabel=lambda labels: labels):
        samples = []
        for number, (key, one, record) in enumerate(zip(keys, steps, records, strict=True)):
            labels = np.isin(np.arange(record["total_lines"]) + 1, record["kept_frags"])
            labels = relabel(labels) if number % 2 else labels
            samples.append(Sample(key, labels, None, record["instance_id"], cue_table(one), number % 2))
        head = HeadConfig(kind="line", folds=2, recall=0.9)
        config = TrainConfig("bce", 5, 4, 1e-2, gradient_clip=1e9, select_by="last", precision="float32")
        task = TrainingTask(store, samples, samples, backbone, CONTEXT, head, config, folder, folder)
        list((trainer := task.resume(CPU)).fit(samples))
        task.save_head(trainer)
        return trainer, samples, steps, SavedHead.load(folder / "head")

    return run


def test_a_step_is_validated_by_a_member_that_never_saw_its_labels(train):
    (first, samples, *_), (second, *_) = train(), train(np.logical_not)
    in_second_fold = np.concatenate([np.full(len(sample.labels), sample.fold == 1) for sample in samples])
    moved = (first.best_line_scores - second.best_line_scores).abs().numpy()
    assert first.history[-1]["val_auc"] > 0.95
    assert moved[:, in_second_fold].max() < 1e-4 < 0.3 < moved[:, ~in_second_fold].mean()


def test_the_pruner_gives_the_scores_of_training_with_and_without_the_reply(train):
    trainer, samples, steps, saved = train()
    expected, _ = trainer.predict([replace(sample, fold=NO_FOLD) for sample in samples])
    pruner = Pruner.load(saved)
    for row, given_steps in zip(expected, ([replace(one, reply=None) for one in steps], steps), strict=True):
        assert np.concatenate(pruner.score(given_steps)) == pytest.approx(row, abs=5e-3)
    assert len(pruner.prune(step(listing(700))).line_scores) == 700


def test_a_head_knows_its_threshold_for_a_recall_and_the_tasks_that_it_saw(train):
    trainer, samples, _, saved = train()
    needed = trainer.best_line_scores[0][np.concatenate([sample.labels for sample in samples])]
    assert (needed > saved.config.threshold).float().mean() == pytest.approx(0.9, abs=0.02)
    assert saved.was_trained_on("owner__repo0-1") and not saved.was_trained_on("owner__repo9-1")
