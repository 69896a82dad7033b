"""`raypruner ui`: MLflow's server on the local store."""

import os
import signal
import sys
import webbrowser

import psutil

from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.processes import require_free_port, stop_tree, wait_until_healthy
from raypruner.tracking.connection import connect, default_uri
from raypruner.tracking.settings import TrackingSettings


def open_until_interrupted(port: int) -> None:
    require_free_port(port, "--port")
    # Its home page is about tracing, and a newcomer would look for the runs in vain.
    usual = connect(default_uri()).get_experiment_by_name(TrackingSettings().experiment)
    page = f"/#/experiments/{usual.experiment_id}/runs" if usual else ""
    options = ["--backend-store-uri", default_uri(), "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Its job runner is for GenAI features, and would start a dozen processes.
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = psutil.Popen([sys.executable, "-m", "mlflow", "server", *options], env=environment)
    try:
        wait_until_healthy(server, url := f"http://127.0.0.1:{port}")
        say(f"MLflow: {url}{page}")
        if sys.stdout.isatty():
            webbrowser.open(url + page)
        if server.wait():
            raise UserError("MLflow's server failed")
    except KeyboardInterrupt:
        pass
    finally:
        stop_tree(server)
