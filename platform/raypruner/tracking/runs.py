"""Logging a run. MLflow failing never stops the job."""

import contextlib
import re
import tempfile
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

DESCRIPTION_TAG, PARENT_TAG = "mlflow.note.content", "mlflow.parentRunId"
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


class TrackedRun:
    def __init__(self, settings: TrackingSettings, record: RunRecord) -> None:
        """Go on with the run that `record.run_id` names, if the store still has it."""
        self._settings, self.record = settings, record
        self._client: Any = None
        self._logged_epochs = 0
        self._is_open, self.reachable = False, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.abandon("FAILED" if issubclass(kind, Exception) else "KILLED")

    def start(self) -> None:
        with self._tolerating():
            self._catch_up()

    def add_epoch(self, metrics: dict[str, float]) -> None:
        self.record.epochs.append(metrics)
        if self.reachable:  # else `finish` tries once more, and sends what was missed
            self.start()

    def abandon(self, status: str) -> None:
        if self._is_open and self.reachable:
            with self._tolerating():
                self._end(status)

    def finish(self, artifacts: Path | None = None, status: str = "FINISHED") -> bool:
        """Log the rest, and the files of a folder. Return False if MLflow failed."""
        with self._tolerating():
            self._catch_up()
            self._log_metrics(self.record.metrics, step=0)
            for name, value in self.record.tags.items():
                self._client.set_tag(self.record.run_id, name, hide_credentials(value)[:_LONGEST_TAG])
            if artifacts:
                self._log_artifacts(artifacts)
            self._end(status)
            return True
        return False

    def register(self, head_folder: Location, alias: str | None = None) -> str | None:
        """Register the head of a finished run. Return its `models:/` URI, or None if MLflow failed."""
        name = self._settings.model_name
        with self._tolerating():
            versions = self._client.search_model_versions(f"run_id = '{self.record.run_id}'")
            version = next((found for found in versions if found.name == name), None) or self._new_version(head_folder)
            if alias:
                self._client.set_registered_model_alias(name, alias, version.version)
            return f"models:/{name}@{alias}" if alias else f"models:/{name}/{version.version}"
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
        if record.run_id and client.search_runs([experiment], f"attributes.run_id = '{record.run_id}'"):
            client.update_run(record.run_id, "RUNNING")
            self._logged_epochs = len(client.get_metric_history(record.run_id, "train_loss"))
        else:
            tags = {name: hide_credentials(value) for name, value in record.tags.items() if name != DESCRIPTION_TAG}
            run_id = client.create_run(experiment, run_name=hide_credentials(record.name), tags=tags).info.run_id
            client.log_batch(run_id, params=[Param(*item) for item in record.parameters.items()])
            record.run_id = run_id
        self._is_open = True

    def _end(self, status: str) -> None:
        self._client.set_terminated(self.record.run_id, status)
        self._is_open = False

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

    def _new_version(self, head_folder: Location) -> Any:
        import mlflow

        from raypruner.heads.saved_head import SavedHead

        name, run_id = self._settings.model_name, self.record.run_id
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
