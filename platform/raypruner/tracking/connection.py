"""Which MLflow to talk to."""

import logging
import os
from typing import Any

from filelock import FileLock

from raypruner.support.storage import home, make_private
from raypruner.tracking.settings import TrackingSettings


def default_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def tracking_uri(uri: str | None) -> str:
    return uri or os.environ.get("MLFLOW_TRACKING_URI") or default_uri()


def connect(uri: str | None) -> Any:
    """Return an MlflowClient, and point MLflow's module-level functions at the same store."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # MLflow's own defaults spend minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
    # It would store the names of credential variables with the model.
    os.environ.setdefault("MLFLOW_RECORD_ENV_VARS_IN_MODEL_LOGGING", "false")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    chosen = tracking_uri(uri)
    # set_tracking_uri also exports the URI, which would then outlive this call as the default.
    exported = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(chosen)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    if exported:
        os.environ["MLFLOW_TRACKING_URI"] = exported
    if chosen != default_uri():
        return mlflow.MlflowClient(chosen, chosen)
    with FileLock(make_private(home()) / "mlflow.lock"):  # two first jobs would both create the tables
        return mlflow.MlflowClient(chosen, chosen)


def experiment_id(client: Any, settings: TrackingSettings) -> str:
    from mlflow.exceptions import MlflowException

    name = settings.experiment
    if not client.get_experiment_by_name(name):
        # MLflow's own default is ./mlruns, wherever the job happens to run.
        beside = (home() / "artifacts").as_uri() if tracking_uri(settings.uri) == default_uri() else None
        try:
            # The tag opens the UI on training runs rather than on traces.
            kind = {"mlflow.experimentKind": "custom_model_development"}
            client.create_experiment(name, settings.artifacts or beside, kind)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another job was faster
                raise
    return client.get_experiment_by_name(name).experiment_id
