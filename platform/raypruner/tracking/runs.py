"""Logging a run. MLflow failing never stops the job."""

import contextlib
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pydantic import BaseModel, Field

from raypruner import __version__
from raypruner.support.console import say
from raypruner.support.credentials import hide_credentials, hide_setting
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location, home
from raypruner.tracking.connection import TrackingSettings, connect, experiment_id
from raypruner.tracking.drivers import DRIVER_TAG, driver_tag, end_killed_runs, start_heartbeat
from raypruner.tracking.registry import aliases, sweep_model

DESCRIPTION_TAG, PARENT_TAG = "mlflow.note.content", "mlflow.parentRunId"
_JOB_TAG = "mlflow.raypruner.job"
_LONGEST_TAG = 8000


class RunRecord(BaseModel):
    """What MLflow is told of a run. It is also saved beside the head, so an outage loses nothing."""

    format_version: int = 1
    name: str
    parameters: dict[str, str]
    epochs: list[dict[str, float]] = []
    metrics: dict[str, float] = {}
    tags: dict[str, str] = {}
    run_id: str | None = Field(default=None, pattern=r"^\w+$")
    logged: bool = False
    """Whether MLflow has all of it."""


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Put nested values under dotted keys, as overrides name them."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def flat_parameters(values: dict[str, Any]) -> dict[str, str]:
    """Flatten settings for MLflow, with no credentials and only the characters that it takes in a name."""
    return {re.sub(r"[^\w. -]", "_", name): hide_setting(name, str(value)) for name, value in flatten(values).items()}


def as_code(text: str) -> str:
    """Quote the user's text for Markdown, where it must stay text."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


class TrackedRun:
    def __init__(self, settings: TrackingSettings, record: RunRecord) -> None:
        """Go on with the run that `record.run_id` names, if the store still has it."""
        self._settings, self.record = settings, record
        self._client: Any = None
        self._experiment = ""
        self._logged_epochs = 0
        self._is_open, self.reachable = False, True
        self._stop_heartbeat = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.abandon("FAILED" if issubclass(kind, Exception) else "KILLED")

    def start(self) -> None:
        with self._tolerating():
            self._catch_up()

    def take_over(self, job: str) -> None:
        """Link this started run with the last one of the same `job`, if that one was killed or failed."""
        if not self.reachable:
            return
        with self._tolerating():
            client, record = self._client, self.record
            same = client.search_runs([self._experiment], f"tags.`{_JOB_TAG}` = '{job}'", max_results=1)
            client.set_tag(record.run_id, _JOB_TAG, job)
            if same and (earlier := same[0].info).status in ("KILLED", "FAILED"):
                say(f"resuming the {earlier.status.lower()} run {earlier.run_name} as {hide_credentials(record.name)}")
                record.tags["resumes"] = earlier.run_id
                self.describe(f"Resumes {self.link(earlier.run_name, earlier.run_id)}.")
                self._log_tags()
                client.set_tag(earlier.run_id, "resumed_by", record.run_id)
                note = (
                    f"{same[0].data.tags.get(DESCRIPTION_TAG, '')} Resumed by {self.link(record.name, record.run_id)}."
                )
                client.set_tag(earlier.run_id, DESCRIPTION_TAG, hide_credentials(note.strip())[-_LONGEST_TAG:])

    def describe(self, sentence: str) -> None:
        """Add a sentence of Markdown to the run's overview."""
        self.record.tags[DESCRIPTION_TAG] = f"{self.record.tags.get(DESCRIPTION_TAG, '')} {sentence}".strip()

    def link(self, name: str, run_id: str | None) -> str:
        """Return a Markdown link to a run of the same experiment."""
        return f"[{as_code(name)}](#/experiments/{self._experiment}/runs/{run_id})"

    def add_epoch(self, metrics: dict[str, float]) -> None:
        self.record.epochs.append(metrics)
        if self.reachable:  # else `finish` tries once more, and sends what was missed
            self.start()

    def abandon(self, status: str) -> None:
        self._stop_heartbeat.set()
        if self._is_open and self.reachable:
            with self._tolerating():
                self._end(status)

    def finish(self, artifacts: Path | None = None, status: str = "FINISHED") -> bool:
        """Log the rest, and the files of a folder. Return False if MLflow failed."""
        with self._tolerating():
            self._catch_up()
            self._log_metrics(self.record.metrics, step=0)
            self._log_tags()
            if artifacts:
                self._log_artifacts(artifacts)
            self._end(status)
            return True
        return False

    def register(self, head_folder: Location, sweep_alias: str | None = None) -> str | None:
        """Register the head of a finished run. Return the URI of its version, or None if MLflow failed."""
        trained = self._settings.model_name
        name, client = sweep_model(trained) if sweep_alias else trained, self._client
        with self._tolerating():
            versions = [
                one for one in client.search_model_versions(f"run_id = '{self.record.run_id}'") if one.name == name
            ]
            version = (versions[0] if versions else self._new_version(name, head_folder)).version
            if sweep_alias:
                client.set_registered_model_alias(name, sweep_alias, version)
                # Version 0.1 put winners among the trained heads, where the alias would hide the new winner.
                other = aliases(client, trained).get(sweep_alias)
                run_id = other and client.get_model_version(trained, other).run_id
                if run_id and "variant" in client.get_run(run_id).data.tags:
                    client.delete_registered_model_alias(trained, sweep_alias)
            return f"models:/{name}/{version}"
        return None

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
            self.reachable = True
        except Exception as error:  # MLflow passes on the errors of whatever store is behind it
            self.reachable = False
            say(f"warning: MLflow failed: {summary(error)}")

    def _catch_up(self) -> None:
        if not self._is_open:
            self._open()
        for metrics in self.record.epochs[self._logged_epochs :]:
            self._log_metrics(
                {name: value for name, value in metrics.items() if name != "epoch"}, int(metrics["epoch"])
            )
            self._logged_epochs += 1

    def _open(self) -> None:
        client = self._client = connect(self._settings.uri)
        from mlflow.entities import Param

        record, experiment = self.record, experiment_id(client, self._settings)
        self._experiment = experiment
        if PARENT_TAG not in record.tags:  # the parent has just done it
            end_killed_runs(client, [experiment])
        if record.run_id and client.search_runs([experiment], f"attributes.run_id = '{record.run_id}'"):
            client.set_tag(record.run_id, DRIVER_TAG, driver_tag())
            client.update_run(record.run_id, "RUNNING")
            self._logged_epochs = len(client.get_metric_history(record.run_id, "train_loss"))
        else:
            tags = {name: hide_credentials(value) for name, value in record.tags.items() if name != DESCRIPTION_TAG}
            tags[DRIVER_TAG] = driver_tag()
            run_id = client.create_run(experiment, run_name=hide_credentials(record.name), tags=tags).info.run_id
            client.log_batch(run_id, params=[Param(*item) for item in record.parameters.items()])
            record.run_id = run_id
        self._is_open, self._stop_heartbeat = True, start_heartbeat(client, str(record.run_id))

    def _end(self, status: str) -> None:
        self._stop_heartbeat.set()
        self._client.set_terminated(self.record.run_id, status)
        self._is_open = False

    def _log_tags(self) -> None:
        for name, value in self.record.tags.items():
            self._client.set_tag(self.record.run_id, name, hide_credentials(value)[:_LONGEST_TAG])

    def _log_artifacts(self, folder: Path) -> None:
        self._client.log_artifacts(self.record.run_id, str(folder))
        # Pages hold prompt text, and MLflow's copies are readable by all. Any other store has its own rules.
        uri = self._client.get_run(self.record.run_id).info.artifact_uri
        if uri.startswith(home().as_uri()):
            for path in folder.iterdir():
                Path(url2pathname(urlsplit(uri).path), path.name).chmod(0o600)

    def _log_metrics(self, metrics: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(self.record.run_id, [Metric(name, value, now, step) for name, value in metrics.items()])

    def _new_version(self, name: str, head_folder: Location) -> Any:
        import mlflow

        from raypruner.heads.saved_head import SavedHead

        run_id = self.record.run_id
        with tempfile.TemporaryDirectory() as scratch, mlflow.start_run(run_id):
            SavedHead.load(head_folder).save(Path(scratch, "head"))  # MLflow takes local files only
            model = mlflow.pyfunc.log_model(
                name="head",
                loader_module="raypruner.tracking.pyfunc",
                data_path=f"{scratch}/head",
                pip_requirements=[f"raypruner=={__version__}"],
            )
            with contextlib.suppress(mlflow.exceptions.MlflowException):  # it exists; else the next call fails
                self._client.create_registered_model(name)
            return self._client.create_model_version(
                name, model.model_uri, run_id, {"raypruner": "head"}, model_id=model.model_id
            )


def register_saved_run(run_folder: Location, settings: TrackingSettings) -> str:
    try:
        record = RunRecord.model_validate_json((run_folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{run_folder}: not a finished run: {summary(error)}") from None
    tracked = TrackedRun(settings, record)
    if not (tracked.finish() and (model_uri := tracked.register(run_folder / "head"))):
        raise UserError("mlflow.uri: the run is still not registered")
    return model_uri
