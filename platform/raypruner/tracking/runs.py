"""Logging a training run. MLflow failing never stops the job."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from raypruner import __version__
from raypruner.console import say
from raypruner.errors import UserError, summary
from raypruner.pruning.saved_head import SavedHead
from raypruner.storage import Location, home
from raypruner.tracking.connection import connect, default_uri, tracking_uri
from raypruner.tracking.record import RunRecord
from raypruner.training.settings import TrackingSettings


class TrackedRun:
    def __init__(self, settings: TrackingSettings, record: RunRecord) -> None:
        self._settings, self.record = settings, record
        self._client: Any = None
        self._run_id: str | None = None
        self._logged_epochs = 0
        self._reachable = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self._run_id and self._reachable:
            with self._tolerating():
                self._client.set_terminated(self._run_id, "FAILED" if issubclass(kind, Exception) else "KILLED")

    def start(self) -> None:
        with self._tolerating():
            self._catch_up()

    def add_epoch(self, metrics: dict[str, float]) -> None:
        self.record.epochs.append(metrics)
        if self._reachable:  # else `finish` tries once more, and sends what was missed
            self.start()

    def finish(self, head_folder: Location) -> str | None:
        """Log the rest and register the head. Returns its `models:/` URI, or None if MLflow failed."""
        with self._tolerating():
            self._catch_up()
            self._log_metrics(self.record.metrics, step=0)
            return self._register(head_folder)
        return None

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow passes on the errors of whatever store is behind it
            self._reachable = False
            say(f"warning: MLflow failed: {summary(error)}")

    def _catch_up(self) -> None:
        if self._run_id is None:
            self._client = connect(self._settings.uri)
            from mlflow.entities import Param

            run_id = self._client.create_run(self._experiment_id(), run_name=self.record.name).info.run_id
            self._client.log_batch(run_id, params=[Param(*item) for item in self.record.parameters.items()])
            self._run_id = run_id
        for metrics in self.record.epochs[self._logged_epochs :]:
            self._log_metrics(
                {name: value for name, value in metrics.items() if name != "epoch"}, int(metrics["epoch"])
            )
            self._logged_epochs += 1

    def _experiment_id(self) -> str:
        from mlflow.exceptions import MlflowException

        name = self._settings.experiment
        if not self._client.get_experiment_by_name(name):
            # MLflow's own default is ./mlruns, wherever the job happens to run.
            beside = (home() / "artifacts").as_uri() if tracking_uri(self._settings.uri) == default_uri() else None
            artifacts = self._settings.artifacts or beside
            try:
                # The tag opens the UI on training runs rather than on traces.
                self._client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job was faster
                    raise
        return self._client.get_experiment_by_name(name).experiment_id

    def _log_metrics(self, metrics: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(self._run_id, [Metric(name, value, now, step) for name, value in metrics.items()])

    def _register(self, head_folder: Location) -> str:
        import mlflow

        with tempfile.TemporaryDirectory() as scratch, mlflow.start_run(self._run_id):
            SavedHead.load(head_folder).save(Path(scratch, "head"))  # MLflow takes local files only
            model = mlflow.pyfunc.log_model(
                name="head",
                loader_module="raypruner.tracking.pyfunc",
                data_path=f"{scratch}/head",
                pip_requirements=[f"raypruner=={__version__}"],
            )
            name = self._settings.model_name
            with contextlib.suppress(mlflow.exceptions.MlflowException):  # it exists; else the next call fails
                self._client.create_registered_model(name)
            version = self._client.create_model_version(
                name, model.model_uri, self._run_id, {"raypruner": "head"}, model_id=model.model_id
            )
        return f"models:/{name}/{version.version}"


def register_saved_run(run_folder: Location, settings: TrackingSettings) -> str:
    try:
        record = RunRecord.model_validate_json((run_folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{run_folder}: not a finished run: {summary(error)}") from None
    if not (model_uri := TrackedRun(settings, record).finish(run_folder / "head")):
        raise UserError("mlflow.uri: the run is still not registered")
    return model_uri
