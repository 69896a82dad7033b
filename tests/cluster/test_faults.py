"""Jobs and endpoints on DeepSpeed groups, with their processes killed on the way."""

import contextlib
import re
import signal

import httpx
import pytest
import torch

from examples import corpus, listing, record, run_records, write_jsonl
from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.identity import pin
from raypruner.features.store import FeatureStore
from raypruner.heads.saved_head import SavedHead
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruner
from raypruner.support.processes import free_port, wait_until_healthy
from raypruner.tracking.connection import connect
from services import actors, run_record, started, trained_head, wait_for
from tiny import assert_stored_features_match

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
TRAIN, VALIDATION = corpus(runs=20), run_records(77)
EPOCHS = 25


def job(backbone, folder, *more):
    files = [
        f"{key}={write_jsonl(folder / f'{key}.jsonl', steps)}" for key, steps in [("data", TRAIN), ("val", VALIDATION)]
    ]
    model = [
        f"backbone.model={backbone.model}",
        "backbone.precision=float32",
        "context.mode=history",
        "context.thought=false",
    ]
    return [
        "raypruner",
        "train",
        "--config=small",
        *files,
        *model,
        f"storage={folder}",
        "shard_steps=1",
        f"train.epochs={EPOCHS}",
        *more,
    ]


def feature_files(folder):
    """A file that is written again gets another inode."""
    return {path: path.stat().st_ino for path in folder.glob("features/**/*.safetensors")}


def wait_for_more_features(folder, than):
    wait_for(lambda: len(feature_files(folder)) >= len(than) + 6)
    return feature_files(folder)


def wait_for_a_checkpoint(folder):
    def history():
        with contextlib.suppress(OSError, RuntimeError, EOFError):  # Ray is just writing or deleting it
            return [torch.load(path)["history"] for path in sorted(folder.glob("checkpoints/**/state.pt"))[:1]]

    wait_for(lambda: any(found[0][1:] for found in [history()] if found))  # so the first epoch has been reported
    return wait_for(history)[0][:1]


def check_result(printed, folder, backbone, features_before, epochs_before):
    head, steps = trained_head(printed), [Step.from_dict(item) for item in TRAIN + VALIDATION]
    model = assert_stored_features_match(FeatureStore(folder / "features"), backbone, steps)
    assert len(features_before) < len(feature_files(folder)) == len(steps)
    assert features_before.items() <= feature_files(folder).items()
    result = run_record(head)
    assert result["parameters"]["train_steps"] == str(len(TRAIN))
    assert [metrics["epoch"] for metrics in result["epochs"]] == list(range(1, EPOCHS + 1))
    # Their throughput is a clock reading, so equal epochs were not run again.
    assert result["epochs"][: len(epochs_before)] == epochs_before
    assert len(epochs_before) < EPOCHS
    return head, result["metrics"], model


def check_endpoint(cluster, head, kill_a_rank):
    port, pruner = free_port(), Pruner.load(SavedHead.load(head))
    settings = ["sharding.ranks=2", "guards.min_chars=0"]
    with started("raypruner", "serve", "--head", head, "--port", port, *settings) as server:
        wait_until_healthy(server, f"http://127.0.0.1:{port}")
        assert len(actors(cluster, "BackboneRank")) == 2
        for request in (VALIDATION[2], record(listing(90))):
            answer = httpx.post(f"http://127.0.0.1:{port}/prune", json=request, timeout=120).json()
            assert answer["line_scores"] == pytest.approx(pruner.score([Step.from_dict(request)])[0], abs=1e-4)
            if kill_a_rank:
                actors(cluster, "BackboneRank")[0].kill()
        server.send_signal(signal.SIGINT)
        server.wait(60)


def test_a_sharded_job_survives_a_rank_its_actor_and_a_train_worker(cluster, save_backbone, tmp_path):
    backbone = pin(BackboneConfig(str(save_backbone("qwen3_next")), precision="float32"))
    command = job(backbone, tmp_path, "sharding.ranks=2", "resources.train_workers=2")
    with (tmp_path / "log").open("w") as log, started(*command, output=log) as driver:
        features = {}
        for victim in ("BackboneRank", "MapWorker"):
            features = wait_for_more_features(tmp_path, features)
            actors(cluster, victim)[-1].kill()
            features = wait_for_more_features(tmp_path, features)
        epochs = wait_for_a_checkpoint(tmp_path)
        actors(cluster, "RayTrainWorker")[-1].kill()
        driver.wait(300)
    head, metrics, model = check_result((tmp_path / "log").read_text(), tmp_path, backbone, features, epochs)
    assert 0.49 < metrics["prefill_rank_weight_bytes"] / sum(weight.nbytes for weight in model.parameters()) < 0.6
    check_endpoint(cluster, head, kill_a_rank=True)


def test_a_resubmit_resumes_after_the_driver_is_killed(cluster, backbone, tmp_path):
    command = job(backbone, tmp_path)
    with started(*command) as driver:
        features = wait_for_more_features(tmp_path, {})
        driver.kill()
    with started(*command) as driver:
        epochs = wait_for_a_checkpoint(tmp_path)
        driver.kill()
    # What a writer that is killed leaves behind.
    [path] = list(features)[:1]
    path.with_name(f".{path.name}.0.partial").write_bytes(b"half")
    with (tmp_path / "log").open("w") as log, started(*command, output=log) as driver:
        driver.wait(300)
    head, metrics, _ = check_result(printed := (tmp_path / "log").read_text(), tmp_path, backbone, features, epochs)
    client, run_ids = connect(None), [run_record(head)["run_id"]]
    while earlier := client.get_run(run_ids[-1]).data.tags.get("resumes"):
        run_ids.append(earlier)
    runs = [client.get_run(run_id) for run_id in run_ids]
    assert [one.info.status for one in runs] == ["FINISHED", "KILLED", "KILLED"]
    assert f"resuming the killed run {runs[1].info.run_name} " in printed
    assert re.search(rf"from the checkpoint after epoch \d+ of {EPOCHS}", printed)
    assert "epoch 1/" not in printed
    assert len(client.get_metric_history(run_ids[0], "train_loss")) == EPOCHS
    assert metrics["prefill_computed_steps"] == 0
    assert not list(tmp_path.glob("checkpoints/**/*.pt"))


def test_two_groups_and_a_plain_job_fill_one_store_at_once(cluster, save_backbone, tmp_path):
    backbone = pin(BackboneConfig(str(save_backbone("mimo_v2_flash")), precision="float32"))
    command, logs = job(backbone, tmp_path, "train.epochs=2"), [tmp_path / "sharded.log", tmp_path / "plain.log"]
    two_groups = ["sharding.ranks=2", "resources.prefill_workers=2", "resources.prefill_cpus=0.5"]
    with (
        logs[0].open("w") as first_log,
        logs[1].open("w") as second_log,
        started(*command, *two_groups, output=first_log) as first,
    ):
        wait_for(lambda: len(actors(cluster, "BackboneRank")) == 4)
        wait_for_more_features(tmp_path, {})
        with started(*command, output=second_log) as second:
            assert [first.wait(300), second.wait(300)] == [0, 0]
    heads = [trained_head(log.read_text()) for log in logs]
    assert_stored_features_match(FeatureStore(tmp_path / "features"), backbone, map(Step.from_dict, TRAIN))
    losses = [[metrics["train_loss"] for metrics in run_record(head)["epochs"]] for head in heads]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    check_endpoint(cluster, heads[0], kill_a_rank=False)
