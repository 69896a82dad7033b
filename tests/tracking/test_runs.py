"""What MLflow is left with: the end of a killed run, the link to its resubmit, and the registry's names."""

import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs

import pytest

import raypruner
from raypruner.support.errors import UserError
from raypruner.tracking import drivers
from raypruner.tracking.connection import TrackingSettings, connect, experiment_id
from raypruner.tracking.landing import landing_page
from raypruner.tracking.registry import load_head, pinned_reference
from raypruner.tracking.runs import DESCRIPTION_TAG, RunRecord, TrackedRun
from services import wait_for

HEAD = Path(raypruner.__file__).parent / "heads" / "fast"


@pytest.fixture
def settings(request):
    return TrackingSettings(experiment=request.node.name, model_name=request.node.originalname)


def started_run(settings, name, **tags):
    run = TrackedRun(settings, RunRecord(name=name, parameters={}, tags=tags))
    run.start()
    return run


def stored(run):
    return connect(None).get_run(run.record.run_id)


def registered(settings, alias=None, **tags):
    run = started_run(settings, "run", **tags)
    run.finish()
    return run.register(HEAD, alias)


def test_the_next_run_ends_those_of_dead_drivers_and_no_others(settings):
    client, now = connect(None), time.time()
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    ours = json.loads(drivers.driver_tag())
    cases = {
        "ended": (ours | {"pid": ended.pid, "seen": now + 500}, "KILLED"),
        "its id is reused": (ours | {"started": 1.0}, "KILLED"),
        "alive after a long sleep": (ours | {"seen": now - 9999}, "RUNNING"),
        "elsewhere": (ours | {"host": "other", "pid": ended.pid, "seen": now - 60}, "RUNNING"),
        "elsewhere and silent": (ours | {"host": "other", "seen": now - 9999}, "KILLED"),
        "another program's": (None, "RUNNING"),
    }
    experiment = experiment_id(client, settings)
    for name, (driver, _) in cases.items():
        client.create_run(experiment, run_name=name, tags={drivers.DRIVER_TAG: json.dumps(driver)} if driver else {})
    started_run(settings, "next").finish()
    found = {run.info.run_name: run.info for run in client.search_runs([experiment])}
    assert {name: found[name].status for name in cases} == {name: status for name, (_, status) in cases.items()}
    assert found["ended"].end_time == int((now + 500) * 1000)
    assert found["elsewhere and silent"].end_time == found["elsewhere and silent"].start_time


def test_a_driver_shows_that_it_is_alive(settings, monkeypatch):
    monkeypatch.setattr(drivers, "_BEAT_S", 0.05)
    run = started_run(settings, "long")
    first = stored(run).data.tags[drivers.DRIVER_TAG]
    assert wait_for(lambda: stored(run).data.tags[drivers.DRIVER_TAG] != first, seconds=30)
    run.finish()


@pytest.mark.parametrize(("status", "job"), [("KILLED", "same"), ("FINISHED", "same"), ("KILLED", "other")])
def test_a_resubmit_is_linked_with_the_unfinished_run_of_its_job(settings, status, job):
    first = started_run(settings, "first")
    first.take_over("same")
    first.abandon(status)
    second = started_run(settings, "second")
    second.take_over(job)
    second.finish()
    before, after = stored(first).data.tags, stored(second).data.tags
    if (status, job) == ("KILLED", "same"):
        assert (before["resumed_by"], after["resumes"]) == (second.record.run_id, first.record.run_id)
        assert f"/runs/{second.record.run_id})" in before[DESCRIPTION_TAG]
        assert f"/runs/{first.record.run_id})" in after[DESCRIPTION_TAG]
    else:
        assert not {"resumed_by", "resumes"} & {*before, *after}


def test_a_sweep_leaves_latest_alone_and_loading_names_the_version(settings, capsys):
    name, client = settings.model_name, connect(None)
    # As version 0.1 registered a winner.
    registered(settings, variant="old winner")
    client.set_registered_model_alias(name, "best", 1)
    assert pinned_reference(f"models:/{name}@best") == f"models:/{name}/1"

    assert registered(settings) == f"models:/{name}/2"
    assert registered(settings, "best", variant="winner") == f"models:/{name}-sweep/1"
    assert pinned_reference(f"models:/{name}@best") == f"models:/{name}-sweep/1"
    load_head(f"models:/{name}/latest")
    assert f"head: models:/{name}/2 (models:/{name}/latest)" in capsys.readouterr().err

    client.set_registered_model_alias(name, "best", 2)
    assert registered(settings, "best", variant="winner") == f"models:/{name}-sweep/2"
    assert pinned_reference(f"models:/{name}@best") == f"models:/{name}/2"


@pytest.mark.parametrize("reference", ["models:/absent/latest", "models:/absent@best", "models:/absent/3"])
def test_a_head_that_the_registry_lacks_is_one_line(reference):
    with pytest.raises(UserError, match=f"^--head: cannot fetch {reference}: .*absent"):
        load_head(reference)


def test_the_ui_lands_on_the_newest_runs_experiment_with_its_scores(settings):
    (run := started_run(settings, "newest")).finish()
    client, experiment = connect(None), stored(run).info.experiment_id
    path, _, query = landing_page(client).partition("?")
    [view] = parse_qs(query)["viewStateShareKey"]
    assert path == f"/#/experiments/{experiment}/runs"
    saved = json.loads(client.get_experiment(experiment).tags[f"mlflow.sharedViewState.{view}"])
    assert "metrics.`cut_at_90`" in saved["selectedColumns"]
