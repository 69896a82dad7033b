"""Corpora, features, checkpoints, heads and artifacts on a real S3 server."""

import gzip
import os
import sys

import pyarrow
import pyarrow.parquet
import pytest
import torch

from examples import corpus, run_records, write_jsonl
from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.identity import pin
from raypruner.cluster import local
from raypruner.cluster.local import local_cluster_environment, local_cpus
from raypruner.features.store import FeatureStore
from raypruner.heads.saved_head import SavedHead
from raypruner.logs.step import Step
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port
from raypruner.support.storage import home
from raypruner.tracking.registry import load_head
from raypruner.training.corpus import read_corpus
from raypruner.training.settings import SplitSettings
from services import REPOSITORY, actors, mlflow_server, started, trained_head, wait_for
from tiny import assert_stored_features_match


def fingerprint(location):
    return read_corpus(str(location), None, SplitSettings()).fingerprint


def test_a_corpus_reads_the_same_from_s3(bucket, tmp_path):
    local_file = write_jsonl(tmp_path / "steps.jsonl", corpus())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(corpus()), tmp_path / "steps.parquet")
    (bucket / "a b/steps.jsonl").write_bytes(local_file.read_bytes())
    (bucket / "a b2/steps.jsonl.gz").write_bytes(gzip.compress(local_file.read_bytes()))
    (bucket / "steps.parquet").write_bytes((tmp_path / "steps.parquet").read_bytes())
    for name in ("a b/steps.jsonl", "a b", "a b2/", "steps.parquet"):
        assert fingerprint(bucket / name) == fingerprint(local_file)


def test_bad_s3_input_is_named(bucket):
    (bucket / "bad.jsonl").write_bytes(b"\n{")
    for location, message in [
        (bucket / "bad.jsonl", "bad.jsonl:2: not one JSON"),
        (bucket / "absent.jsonl", "absent.jsonl: no such file"),
        ("s3://no-such-bucket/steps", "no-such-bucket/steps: no such file"),
    ]:
        with pytest.raises(UserError, match=message):
            fingerprint(location)


def test_a_head_loads_from_s3(bucket, head_folder):
    SavedHead.load(head_folder).save(bucket / "head")
    torch.testing.assert_close(load_head(f"{bucket}head").weights, SavedHead.load(head_folder).weights)
    with pytest.raises(UserError, match="not a head"):
        load_head(f"{bucket}absent")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_job_spans_two_nodes_that_share_only_s3_and_mlflow(
    cluster, bucket, s3_endpoint, save_backbone, tmp_path, monkeypatch
):
    backbone = pin(BackboneConfig(str(save_backbone("mimo_v2_flash")), precision="float32"))
    for name, records in (("train", corpus()), ("val", run_records(9))):
        (bucket / f"{name}.jsonl").write_bytes(write_jsonl(tmp_path / "steps.jsonl", records).read_bytes())
    address, homes = local.running().address, [home(), tmp_path / "node", tmp_path / "driver"]
    before = {path for folder in homes for path in folder.rglob("*")}
    with monkeypatch.context() as patch:
        patch.setenv("RAYPRUNER_HOME", str(homes[1]))
        node_environment = {**local_cluster_environment(), "AWS_ENDPOINT_URL": ""}
    # Each process needs most of a node, so ranks and train workers lie on both.
    spread = [f"resources.{stage}_cpus={local_cpus() - 1}" for stage in ("prefill", "train")]
    spread += ["sharding.ranks=2", "resources.train_workers=2", "resources.wait_s=60"]
    files = [
        f"data={bucket}train.jsonl",
        f"val={bucket}val.jsonl",
        f"storage={bucket}store",
        f"s3_endpoint={s3_endpoint}",
    ]
    model = [
        f"backbone.model={backbone.model}",
        "backbone.precision=float32",
        "context.mode=history",
        "context.thought=false",
    ]
    seen = set()

    def note_progress(second_node):
        seen.update(
            name for name in ("BackboneRank", "RayTrainWorker") if actors(second_node, name) and actors(cluster, name)
        )
        seen.update("checkpoint" for _ in (bucket / "store/checkpoints").rglob("*.pt"))

    with (
        started(sys.executable, REPOSITORY / "tests/second_node.py", address, **node_environment) as second_node,
        mlflow_server(free_port(), tmp_path, "--artifacts-destination", f"{bucket}artifacts") as uri,
        (tmp_path / "log").open("w") as log,
    ):
        driver_environment = {"RAY_ADDRESS": address, "RAYPRUNER_HOME": str(homes[2]), "AWS_ENDPOINT_URL": ""}
        with started(
            "raypruner",
            "train",
            "--config=small",
            *files,
            *model,
            *spread,
            f"mlflow.uri={uri}",
            output=log,
            **driver_environment,
        ) as driver:
            wait_for(lambda: driver.poll() is not None or note_progress(second_node), seconds=400)
        printed = (tmp_path / "log").read_text()
        torch.testing.assert_close(
            load_head("models:/raypruner/latest", uri).weights, SavedHead.load(trained_head(printed)).weights
        )

    assert seen == {"BackboneRank", "RayTrainWorker", "checkpoint"}
    assert_stored_features_match(FeatureStore(bucket / "store/features"), backbone, map(Step.from_dict, corpus()))
    assert len(list((bucket / "artifacts").rglob("head.safetensors"))) == 1
    new = {path for folder in homes for path in folder.rglob("*")} - before
    assert all("ray-home" in path.parts or path.name == ".gitignore" for path in new), new
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in printed
