"""Which process writes a run. A killed one cannot end its run, so the next command does that."""

import contextlib
import json
import socket
import threading
import time
from typing import Any

import psutil

from raypruner.support.console import say
from raypruner.support.processes import living_process

DRIVER_TAG = "mlflow.raypruner.driver"  # the UI hides tags with MLflow's prefix
_BEAT_S = 30
_SILENCE_S = 600


def driver_tag() -> str:
    process = psutil.Process()
    return json.dumps(
        {"host": socket.gethostname(), "pid": process.pid, "started": process.create_time(), "seen": time.time()}
    )


def start_heartbeat(client: Any, run_id: str) -> threading.Event:
    """Renew the run's driver tag until the returned event is set."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(_BEAT_S):
            with contextlib.suppress(Exception):  # the run's own logging reports an outage
                client.set_tag(run_id, DRIVER_TAG, driver_tag())

    threading.Thread(target=beat, daemon=True).start()
    return stop


def end_killed_runs(client: Any, experiments: list[str]) -> None:
    """Mark the runs of dead drivers as killed, at the time when they were last seen."""
    from mlflow.exceptions import MlflowException

    for run in client.search_runs(experiments, f"attributes.status = 'RUNNING' and tags.`{DRIVER_TAG}` != ''"):
        driver = json.loads(run.data.tags[DRIVER_TAG])
        if _is_dead(driver):
            with contextlib.suppress(MlflowException):  # it may be another user's
                client.set_terminated(run.info.run_id, "KILLED", max(int(driver["seen"] * 1000), run.info.start_time))
                say(f"marked the MLflow run '{run.info.run_name}' as killed: its process is gone")


def _is_dead(driver: dict[str, Any]) -> bool:
    if driver["host"] == socket.gethostname():
        return living_process(driver["pid"], driver["started"]) is None
    return bool(time.time() - driver["seen"] > _SILENCE_S)
