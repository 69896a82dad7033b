"""Subcommands that start and stop local services."""

import json
import os
import signal
import subprocess
import sys
import time
import webbrowser
from pathlib import Path

import psutil

from raypruner.cluster import local
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port, require_free_port, stop_tree, wait_until_healthy
from raypruner.tracking.connection import connect, default_uri
from raypruner.tracking.drivers import end_killed_runs
from raypruner.tracking.landing import landing_page

_COMMAND = [sys.executable, "-m", "raypruner"]
_WATCH_S = 5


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
    client = connect(default_uri())
    page = landing_page(client)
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
        while server.poll() is None:
            end_killed_runs(client, [experiment.experiment_id for experiment in client.search_experiments()])
            time.sleep(_WATCH_S)
        if server.poll():
            raise UserError("MLflow's server failed")
    except KeyboardInterrupt:
        pass
    finally:
        stop_tree(server)


def demo() -> None:
    """Train on the bundled sample, and prune one output through the live endpoint."""
    from raypruner.client import Client
    from raypruner.logs.step import Step
    from raypruner.training.corpus import BUNDLED_SAMPLE

    say("== 1/3 Training a toy head on the bundled sample, to show the job")
    # This recipe reads a backbone, so the job has all its stages.
    job = ["train", "--config=line", "mlflow.run_name=demo", "mlflow.model_name=demo"]
    if subprocess.run([*_COMMAND, *job]).returncode:
        raise UserError("training failed")

    say("== 2/3 Starting the endpoint, with the head that ships")
    records = map(json.loads, Path(BUNDLED_SAMPLE).read_bytes().splitlines())
    example = max(records, key=lambda record: len(record["tool_response"]))
    step, url = Step.from_dict(example), f"http://127.0.0.1:{(port := free_port())}"
    server = psutil.Popen([*_COMMAND, "serve", "--ray", "--port", str(port)])
    try:
        wait_until_healthy(server, url)
        say("== 3/3 Pruning the sample's longest output, which that head has not seen")
        with Client(url) as client:
            answer = client.prune(step.output, example["tool_call"], example["history"], thought=step.thought)
    finally:
        stop_tree(server)
    if answer.skipped:
        raise UserError(f"the endpoint did not prune: {answer.error or answer.skipped}")

    sizes = answer.details
    print(f"\nTask: {step.history[0].content}\n$ {step.call.argument_text()}")
    print(f"\n--- before: {sizes['original_lines']} lines, {sizes['original_tokens']} tokens\n{step.output}")
    print(f"\n--- after: {sizes['kept_line_count']} lines, {sizes['pruned_tokens']} tokens\n{answer.text}")
    print("\nPut it in front of an agent with: raypruner run claude")
    print(f"Nothing is left running. To see the training in MLflow: {Path(sys.executable).with_name('raypruner')} ui")


COMMANDS = (up, down, ui, demo)
