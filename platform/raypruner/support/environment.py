"""The variables that every process of raypruner sets for itself."""

import os

USER_HOME = "RAYPRUNER_USER_HOME"
# Read when Ray or MLflow is imported, so they are set before that.
NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, `ray start` still reports that they are off. No client can open this URL.
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
}


def prepare_process() -> None:
    """Turn telemetry off, share the cores, and give a job on the local cluster the user's own home back."""
    os.environ.update(NO_TELEMETRY)
    # By default torch's threads spin for milliseconds while they wait, which on busy cores takes most of the time.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]
