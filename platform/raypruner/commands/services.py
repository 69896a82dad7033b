"""Subcommands that start and stop local services."""

import os
import signal
import sys
import webbrowser

import psutil

from raypruner.cluster import local
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.processes import require_free_port, stop_tree, wait_until_healthy
from raypruner.tracking.connection import connect, default_uri
from raypruner.tracking.settings import TrackingSettings


def up(port: int = 6379, dashboard_port: int = 8265) -> None:
    """Start a Ray cluster on loopback, with this folder as its jobs' working directory."""
    cluster = local.up(port, dashboard_port)
    say(f"Ray is up, dashboard at {cluster.dashboard}. Next: ray job submit jobs/train.py")


def down() -> None:
    """Stop the cluster that `up` started here, and no other."""
    say("Ray is down" if local.down() else "no cluster was started here")


def ui(port: int = 5000) -> None:
    """Open the MLflow UI on the local store."""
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


COMMANDS = (up, down, ui)
