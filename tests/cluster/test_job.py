"""The training job on real Ray and MLflow."""

import re
import shutil
import sys

import httpx
import numpy as np
import pytest
import torch

from examples import corpus, listing, record, run_records, write_jsonl
from raypruner.backbone.prompts import PromptBuilder
from raypruner.cluster import local
from raypruner.features.store import FeatureStore, feature_key
from raypruner.heads.metrics import line_metrics
from raypruner.heads.saved_head import SavedHead
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruner
from raypruner.support.processes import free_port, wait_until_healthy
from raypruner.support.storage import home
from raypruner.tracking.connection import connect
from raypruner.tracking.registry import load_head
from services import (
    REPOSITORY,
    hosts_in_use,
    mlflow_server,
    run,
    run_record,
    started,
    trained_head,
    wait_for,
)

pytestmark = pytest.mark.slow
VALIDATION = run_records(7) + run_records(8)


@pytest.fixture(scope="module")
def settings(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    return [
        *["--config", "small"],
        f"data={write_jsonl(folder / 'train.jsonl', corpus()[:17])}",
        f"val={write_jsonl(folder / 'val.jsonl', VALIDATION)}",
        f"backbone.model={backbone.model}",
        *["backbone.precision=float32", "context.mode=history", "head.dropout=0"],
        *["train.precision=float32", "train.learning_rate=3e-3", "train.epochs=3"],
    ]


@pytest.fixture(scope="module")
def first_head(cluster, settings):
    return trained_head(run("ray", "job", "submit", "--", "jobs/train.py", *settings))


def test_the_job_runs_as_typed(cluster):
    # In a user's shell, Ray is not told to stay on loopback.
    printed = run("ray", "job", "submit", "jobs/train.py", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")
    saved = load_head(re.search(r"registered as (\S+)", printed)[1])
    assert (saved.backbone, saved.config.kind) == (None, "light")
    logged = connect(None).get_run(run_record(trained_head(printed))["run_id"]).data
    assert logged.metrics["cut_at_90"] > 0.2  # dropping lines at random gives 0.1
    assert "only the bundled sample" in logged.tags["mlflow.note.content"]


def test_mlflow_holds_the_config_curves_scores_and_head(first_head, backbone):
    client = connect(None)
    experiment = client.get_experiment_by_name("raypruner").experiment_id
    [logged] = client.search_runs([experiment], f"attributes.run_name = '{first_head.parent.name}'")
    parameters, metrics = logged.data.params, logged.data.metrics
    assert logged.info.status == "FINISHED"
    assert (parameters["backbone.revision"], parameters["train.epochs"]) == (backbone.revision, "3")
    assert re.fullmatch(r"\w{16}-\w{16}", parameters["data_fingerprint"])
    assert [point.step for point in client.get_metric_history(logged.info.run_id, "train_loss")] == [1, 2, 3]
    assert metrics["f1"] > 0.9
    assert metrics["train_tokens_per_s"] > 0 < metrics["prefill_tokens_per_s"]
    assert metrics["prefill_forwarded_tokens"] < 0.6 * metrics["prefill_prompt_tokens"]

    import mlflow

    [version] = client.search_model_versions(f"run_id = '{logged.info.run_id}'")
    uri = f"models:/{version.name}/{version.version}"
    torch.testing.assert_close(load_head(uri).weights, SavedHead.load(first_head).weights, atol=0, rtol=0)
    assert mlflow.pyfunc.load_model(uri).predict([record(listing(200))])[0]["kept_line_count"] < 200


def test_the_pruner_gives_the_scores_that_training_validated(first_head):
    scores = Pruner.load(SavedHead.load(first_head)).score([Step.from_dict(item) for item in VALIDATION])
    labels = [n in item["kept_frags"] for item in VALIDATION for n in range(1, item["total_lines"] + 1)]
    served = line_metrics(np.concatenate(scores), np.array(labels), 0.5)
    assert served == pytest.approx({name: run_record(first_head)["metrics"][name] for name in served}, abs=1e-3)


def test_two_workers_train_the_head_of_one_on_loopback_and_prefill_nothing_again(
    first_head, cluster, settings, tmp_path
):
    """17 samples in batches of 4 leave the second worker nothing in the last one."""
    workers, hosts = ["resources.train_workers=2", "resources.prefill_workers=2"], set()
    with (tmp_path / "log").open("w") as log, started("raypruner", "train", *settings, *workers, output=log) as job:
        wait_for(lambda: job.poll() is not None or hosts.update(hosts_in_use(cluster)), seconds=400)
    head = trained_head((tmp_path / "log").read_text())
    assert hosts == {"127.0.0.1"}
    assert run_record(head)["metrics"]["prefill_computed_steps"] == 0
    for two, one in zip(run_record(head)["epochs"], run_record(first_head)["epochs"], strict=True):
        assert [two["train_loss"], two["val_loss"]] == pytest.approx([one["train_loss"], one["val_loss"]], rel=1e-4)
    torch.testing.assert_close(SavedHead.load(head).weights, SavedHead.load(first_head).weights, atol=1e-4, rtol=0)


def test_an_mlflow_outage_loses_nothing_and_new_labels_reuse_the_features(first_head, settings, tmp_path):
    port = free_port()
    uri = f"http://me:s3cret@127.0.0.1:{port}"
    relabelled = write_jsonl(tmp_path / "new.jsonl", [{**item, "kept_frags": [1]} for item in corpus()[:17]])
    printed = run("raypruner", "train", *settings, f"data={relabelled}", f"mlflow.uri={uri}")
    head = trained_head(printed)
    assert run_record(head)["metrics"]["prefill_computed_steps"] == 0
    assert f"raypruner register {head.parent}" in printed

    with mlflow_server(port, tmp_path):
        printed += run("raypruner", "register", head.parent, f"mlflow.uri={uri}")
        torch.testing.assert_close(load_head("models:/raypruner/latest", uri).weights, SavedHead.load(head).weights)
        [version] = connect(uri).search_model_versions()
        assert len(connect(uri).get_metric_history(version.run_id, "val_f1")) == 3
    assert "s3cret" not in printed
    assert not any(
        b"s3cret" in path.read_bytes() for path in [*tmp_path.rglob("*"), *head.parent.rglob("*")] if path.is_file()
    )


@pytest.mark.parametrize("request_", ["resources.train_workers=999", "resources.prefill_cpus=999"])
def test_resources_that_the_cluster_lacks_are_one_line(cluster, settings, request_):
    printed = run("raypruner", "train", *settings, request_, succeeds=False)
    key = request_.partition("=")[0].removeprefix("resources.")
    assert re.fullmatch(rf"data: .*\nerror: resources\..*{key}.* does not fit the cluster's .*\n", printed)


def test_a_backbone_that_fails_in_a_worker_is_one_line(cluster, settings, backbone, tmp_path):
    broken = shutil.copytree(backbone.model, tmp_path / "model")
    (broken / "chat_template.jinja").unlink()
    printed = run("raypruner", "train", *settings, f"backbone.model={broken}", succeeds=False)
    assert printed.splitlines()[-1] == f"error: backbone.model: {broken} has no chat template; use an instruct model"
    assert "Traceback" not in printed


@pytest.mark.exhaustive
def test_workers_of_another_cluster_run_the_uploaded_code(cluster, settings, tmp_path):
    for folder in ("platform", "jobs"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    store = tmp_path / "platform/raypruner/features/store.py"
    store.write_text(store.read_text().replace("FORMAT_VERSION = 1", "FORMAT_VERSION = 99"))
    printed = run("ray", "job", "submit", "--working-dir", ".", "--", "jobs/train.py", *settings, cwd=tmp_path)
    assert len(list((home() / "features" / "v99").rglob("*.safetensors"))) == 23
    assert trained_head(printed).is_relative_to(home())


def test_a_damaged_feature_file_stops_all_train_workers_with_one_line(first_head, settings, tmp_path):
    features = shutil.copytree(home() / "features", tmp_path / "features")
    saved = SavedHead.load(first_head)
    builder = PromptBuilder.load(saved.backbone, saved.context)
    path = FeatureStore(features).path(feature_key(saved.backbone, builder.build(Step.from_dict(corpus()[5]))))
    path.write_bytes(path.read_bytes()[:-1])
    printed = run("raypruner", "train", *settings, f"storage={tmp_path}", "resources.train_workers=2", succeeds=False)
    assert printed.splitlines()[-1] == f"error: {path}: unreadable (the file is cut short); delete it and run again"


def test_the_ui_shows_the_local_runs(first_head):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with started("raypruner", "ui", "--port", port) as process:
        wait_until_healthy(process, url)
        assert connect(url).get_experiment_by_name("raypruner")
        assert hosts_in_use(process) == {"127.0.0.1"}


def test_serve_run_hosts_the_shipped_head_from_the_config(first_head, tmp_path):
    port, config = free_port(), tmp_path / "local.yaml"
    config.write_text((REPOSITORY / "serve/local.yaml").read_text().replace("8000", str(port)))
    request = record(listing(200))
    expected = Pruner.load(load_head()).score([Step.from_dict(request)])[0]
    try:
        with started("serve", "run", config) as process:
            wait_until_healthy(process, f"http://127.0.0.1:{port}")
            answer = httpx.post(f"http://127.0.0.1:{port}/prune", json=request, timeout=60).json()
    finally:
        run("serve", "shutdown", "--yes", "--address", local.running().dashboard)
    assert answer["line_scores"] == pytest.approx(expected, abs=1e-2)


@pytest.mark.exhaustive
def test_a_wheel_trains_outside_the_checkout_on_a_cluster_of_its_own(backbone, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        tmp_path / "site",
        *tmp_path.glob("*.whl"),
    )
    isolated = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site"), "RAYPRUNER_HOME": ""}
    assert str(tmp_path) in run(sys.executable, "-c", "import raypruner; print(raypruner.__file__)", **isolated)
    tiny = [f"backbone.model={backbone.model}", "backbone.layer=2", "train.epochs=2"]
    printed = run(tmp_path / "site/bin/raypruner", "train", *tiny, "save_to=mine", **isolated)
    assert SavedHead.load(tmp_path / "mine").calibration
    assert SavedHead.load(tmp_path / "site/raypruner/heads/fast").calibration
    assert list((tmp_path / ".raypruner").glob("runs/*/head/head.json"))
    assert "registered as models:/raypruner/1" in printed
