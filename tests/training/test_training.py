"""The training loop, without Ray."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

from benchmarks import baseline
from benchmarks.head_training import stored_features
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.heads.metrics import line_metrics
from raypruner.heads.token_head import HeadConfig
from raypruner.support.errors import UserError
from raypruner.training.batches import BatchLoader
from raypruner.training.config import TrainConfig
from raypruner.training.loop import Trainer, best_scores, rate_at

DEVICE = default_device()
LENGTHS = np.random.default_rng(0).integers(1, 400, 30).tolist()
CONFIG = TrainConfig(epochs=4, batch_size=8, learning_rate=1e-2, precision="float32")


@pytest.fixture(scope="module")
def stored():
    with stored_features(LENGTHS, 16, DEVICE) as features:
        yield features


def trainer(stored, dropout=0.4, **changes):
    return Trainer(stored[0], stored[1][:22], HeadConfig(dropout=dropout), replace(CONFIG, **changes), DEVICE)


def test_the_papers_schedule():
    rates = [rate_at(step, 201, TrainConfig()) for step in (0, 4, 9, 10, 105, 200)]
    assert rates == pytest.approx([3e-6, 1.5e-5, 3e-5, 3e-5, 2.25e-5, 1.5e-5])


def test_packed_batches_learn_as_a_padded_loop_over_samples_does(stored):
    store, samples, mapped = stored
    ours = Trainer(store, samples, HeadConfig(dropout=0), CONFIG, DEVICE)
    expected = baseline.train(mapped, DEVICE, batch_size=8, epochs=4, rate=1e-2, dropout=0)
    assert [ours.train_epoch(epoch)["train_loss"] for epoch in range(4)] == pytest.approx(expected, rel=1e-3)


def test_a_batch_holds_no_padding(stored):
    store, samples, _ = stored
    batch, empty = BatchLoader(store, DEVICE, None).batches([samples[:3], []])
    assert (len(batch.hidden), batch.lengths.tolist(), empty) == (sum(LENGTHS[:3]), LENGTHS[:3], None)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("loss", ["balanced_focal", "bce", "focal", "dice", "tversky"])
def test_every_loss_learns_and_the_best_epoch_is_kept(stored, loss, precision):
    run, validation = trainer(stored, loss=loss, precision=precision), stored[1][22:]
    history = list(run.fit(validation))
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert history[-1]["val_auc"] > 0.7  # chance is 0.5
    run.head.load_state_dict(run.best_weights)
    scores, _ = run.predict(validation)
    assert scores.tolist() == run.best_line_scores.tolist()
    f1 = line_metrics(scores[0], np.concatenate([sample.labels for sample in validation]), 0.5)["f1"]
    assert f1 == best_scores(history, CONFIG)["f1"] == max(epoch["val_f1"] for epoch in history)


@pytest.mark.parametrize("cache_gb", [8e-5, 1])
def test_cached_and_streamed_features_train_alike(stored, cache_gb):
    heads = []
    for size in (0, cache_gb):
        heads.append(trainer(stored, cache_gb=size))
        list(heads[-1].fit(stored[1][22:]))
    torch.testing.assert_close(heads[0].head.state_dict(), heads[1].head.state_dict(), atol=1e-4, rtol=1e-3)
    held = sum(hidden.nbytes for hidden, _ in heads[1]._loader._cache.values())
    assert 0 < held <= cache_gb * 2**30


def test_a_resumed_run_ends_where_an_unbroken_one_does(stored):
    validation, unbroken = stored[1][22:], trainer(stored)
    states = [copy.deepcopy(unbroken.state_dict()) for _ in unbroken.fit(validation)]
    resumed = trainer(stored)
    resumed.load_state_dict(states[1])
    assert [metrics["epoch"] for metrics in resumed.fit(validation)] == [3, 4]
    torch.testing.assert_close(resumed.head.state_dict(), unbroken.head.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_diverging_run_is_an_error(stored):
    with pytest.raises(UserError, match=r"train\.learning_rate"):
        list(trainer(stored, learning_rate=1e30).fit(stored[1][22:]))


def test_line_metrics_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.random(500) < 0.3
    scores = np.round(rng.random(500) * 0.8 + 0.2 * labels, 1)
    expected = {
        name: f(labels, scores > 0.5)
        for name, f in [("precision", precision_score), ("recall", recall_score), ("f1", f1_score)]
    }
    expected["best_f1"] = max(f1_score(labels, scores >= level) for level in set(scores))
    assert line_metrics(scores, labels, 0.5) == pytest.approx({**expected, "auc": roc_auc_score(labels, scores)})
    assert line_metrics(scores, np.zeros(500), 1.0) == {"precision": 0, "recall": 0, "f1": 0, "best_f1": 0}


@pytest.mark.slow
def test_the_gpu_benchmark_and_the_core_run_without_ray_mlflow_or_pydantic():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'pydantic', 'deepspeed']));"
        "from benchmarks.gpu import main; import raypruner.pruning.pruner; main(['--tiny'])"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert "ESTIMATE" in printed.stdout
