"""Search spaces, and sweeps on real Ray Tune and MLflow."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from examples import corpus, write_jsonl
from raypruner.evaluation.labelled_lines import LabelledLines
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.tracking.connection import connect
from raypruner.tracking.registry import load_head
from raypruner.training.sweep.report import judge
from raypruner.training.sweep.space import SweepSettings, variants
from services import REPOSITORY, run, started, trained_head, wait_for


def chosen(space, *overrides):
    return variants(load_settings(SweepSettings, space, overrides))


def test_the_papers_ablation_has_ten_variants():
    pairs = {(one.settings.train.loss, one.settings.head.length_embedding) for one in chosen("ablation")}
    assert len(pairs) == len(chosen("ablation")) == 10


@pytest.mark.parametrize("path", sorted((REPOSITORY / "tune/spaces").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_space_gives_the_same_variants_each_time(path):
    assert chosen(path.stem) == chosen(str(path))
    assert len({repr(one.settings) for one in chosen(path.stem)}) == len(chosen(path.stem)) > 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sweep.space.train.loss=[hinge]", r"train\.loss"),
        ("sweep.space.train.rate=[1]", r"train\.rate: unknown key"),
        ("sweep.space.data=[a]", "data cannot be swept"),
        ("sweep.searcher=guess", r"sweep\.searcher"),
        ("sweep.seeds=999", "over the limit"),
    ],
)
def test_a_bad_space_is_named(override, message):
    with pytest.raises(UserError, match=message):
        chosen("ablation", override)


def test_trials_differ_in_their_first_words():
    names = [one.run_name for one in chosen("ablation")]
    assert names[0] == "bce, true, seed 0 (loss, length_embedding)"
    assert len({name[:18] for name in names}) == 10


@pytest.mark.parametrize(
    ("runs", "seeds", "noise", "verdict"),
    [
        (20, 2, 0.1, "There is a winner"),
        (20, 2, 0.99, "No winner: the margin is within noise"),
        (20, 1, 0.1, "No winner: with one seed"),
        (3, 2, 0.1, "No winner: with 3 validation runs"),
    ],
)
def test_only_a_margin_beyond_noise_makes_a_winner(runs, seeds, noise, verdict):
    rng = np.random.default_rng(0)
    lines = LabelledLines.join(rng.random((runs, 40)) < 0.3, np.ones((runs, 40)), list(map(str, range(runs))))
    first, second = ([(lines.labels + rng.normal(0, spread, runs * 40), 0.5)] * seeds for spread in (noise, 1))
    text, has_winner = judge(lines, {"a": first, "b": second}, "auc")
    margin = roc_auc_score(lines.labels, first[0][0]) - roc_auc_score(lines.labels, second[0][0])
    assert text.startswith(verdict)
    assert f"`a` ranks first by auc, {100 * margin:.1f} points ahead of `b`" in text
    assert has_winner == (verdict == "There is a winner")


@pytest.mark.slow
def test_a_sweep_outlives_a_failing_trial_and_an_interruption(cluster, backbone, tmp_path):
    records = corpus()
    for record in records:
        record["tool_response"] = record["tool_response"].replace("gamma", "<script>")
    space = tmp_path / "space.yaml"
    space.write_text(
        "extends: small\nsweep:\n  seeds: 2\n  parallel: 1\n  variants:\n"
        "    idle: {train.learning_rate: 1e-9}\n    diverges: {train.learning_rate: 1e30}\n    learns: {}\n"
    )
    data = [f"data={write_jsonl(tmp_path / 'steps.jsonl', records)}", f"backbone.model={backbone.model}"]
    shared = [*data, "train.learning_rate=3e-3", "train.epochs=4", "mlflow.experiment=sweep"]
    options, log = ["--config", space, *shared], tmp_path / "log"
    with log.open("w") as output, started("raypruner", "sweep", *options, output=output) as sweep:
        wait_for(lambda: "1/6 idle" in log.read_text() or sweep.poll() is not None)
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait(60) != 0
    printed = run("ray", "job", "submit", "--", "tune/sweep.py", *options)
    assert re.search(r"3 variants x 2 seeds, [123] done before", printed), log.read_text()
    assert "`learns` ranks first by cut_at_90" in printed

    client = connect(None)
    runs = {
        one.info.run_name: one for one in client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    }
    parent = runs.pop("space")
    assert {one.data.tags["mlflow.parentRunId"] for one in runs.values()} == {parent.info.run_id}
    assert {name: one.info.status for name, one in runs.items()} == {
        f"{variant}, seed {seed}": "FAILED" if variant == "diverges" else "FINISHED"
        for variant in ("idle", "diverges", "learns")
        for seed in (0, 1)
    }
    first = runs["idle, seed 0"].info
    assert [one.info.run_name for one in runs.values() if one.info.start_time < first.end_time] == [first.run_name]
    assert len(client.get_metric_history(runs["idle, seed 0"].info.run_id, "train_loss")) == 4
    assert "| `learns`" in parent.data.tags["mlflow.note.content"]
    artifacts = Path(parent.info.artifact_uri.removeprefix("file://"))
    table = json.loads((artifacts / "ablation.json").read_text())
    [f1] = [row for row in table if (row["variant"], row["measure"]) == ("learns", "f1")]
    assert f1["mean"] == pytest.approx(sum(runs[f"learns, seed {seed}"].data.metrics["f1"] for seed in (0, 1)) / 2)
    assert len(list(artifacts.glob("*.png"))) == 2
    assert "&lt;script&gt;" in (artifacts / "outputs.html").read_text()

    assert (parent.data.params["train.learning_rate"], parent.data.params["train.epochs"]) == (
        "swept: 0.003, 1e+30, 1e-09",
        "4",
    )
    assert parent.data.tags["winner"] == "none"  # one run validates

    assert "4 done before" in run("raypruner", "sweep", *options, "sweep.measure=auc")
    [again] = client.search_runs([parent.info.experiment_id], "attributes.run_name = 'space by auc'")
    assert (again.data.params["sweep.measure"], parent.data.params["sweep.measure"]) == ("auc", "cut_at_90")
    assert f"/runs/{parent.info.run_id})" in again.data.tags["mlflow.note.content"]
    assert "ranks first by auc" in again.data.tags["mlflow.note.content"]
    assert client.get_run(parent.info.run_id).data.tags == parent.data.tags

    winner = client.get_run(client.get_model_version_by_alias("raypruner-sweep", "best").run_id)
    seed = f"train.seed={winner.data.params['train.seed']}"
    alone = load_head(str(trained_head(run("raypruner", "train", "--config=small", *shared, seed))))
    torch.testing.assert_close(load_head("models:/raypruner@best").weights, alone.weights, atol=2e-2, rtol=0)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_searcher_picks_the_points_and_a_resumed_sweep_keeps_them(cluster, backbone, tmp_path):
    options = [
        *["--config=small", f"data={write_jsonl(tmp_path / 'steps.jsonl', corpus())}", "train.epochs=1"],
        *[f"backbone.model={backbone.model}", "mlflow.experiment=searched", "sweep.searcher=optuna"],
        *["sweep.space.train.learning_rate.low=1e-4", "sweep.space.train.learning_rate.high=1e-2"],
        *["sweep.space.train.loss=[bce, focal]", "sweep.parallel=1"],
    ]
    run("raypruner", "sweep", *options, "sweep.samples=2")
    printed = run("raypruner", "sweep", *options, "sweep.samples=3", "sweep.seeds=2")
    assert "3 variants x 2 seeds, 2 done before" in printed
    client = connect(None)
    runs = client.search_runs([client.get_experiment_by_name("searched").experiment_id])
    trials = [one.data.params for one in runs if "variant" in one.data.tags and one.info.status == "FINISHED"]
    rates = {float(one["train.learning_rate"]) for one in trials}
    assert (len(runs), len(trials), len(rates)) == (7, 6, 3)
    assert all(1e-4 <= rate <= 1e-2 for rate in rates)
    [parent] = [one.data for one in runs if "variant" not in one.data.tags]
    assert (parent.params["train.learning_rate"], parent.tags["seeds"]) == ("swept: 0.0001 to 0.01", "0 1")
