"""`make demo`: train on the bundled sample, and prune one output through the live endpoint."""

import json
import subprocess
import sys
import time
import urllib.request
from itertools import compress
from pathlib import Path
from typing import Any

import psutil

from raypruner.cluster.processes import free_port, stop_tree
from raypruner.console import say
from raypruner.errors import UserError
from raypruner.logs.step import Step
from raypruner.training.corpus import BUNDLED_SAMPLE, read_corpus
from raypruner.training.settings import SplitSettings

_COMMAND = [sys.executable, "-m", "raypruner"]
_START_TIMEOUT_S = 300


def run_demo() -> None:
    say("== 1/3 Training a head on the bundled sample")
    if subprocess.run([*_COMMAND, "train", "--config", "demo", "mlflow.run_name=demo"]).returncode:
        raise UserError("training failed")

    say("== 2/3 Starting the endpoint")
    port = free_port()
    server = subprocess.Popen([*_COMMAND, "serve", "--port", str(port)])
    try:
        _wait_until_ready(server, port)
        say("== 3/3 Pruning an output that the head was not trained on")
        answer = _prune(port, example := _example())
    finally:
        if server.poll() is None:
            stop_tree(psutil.Process(server.pid))

    step = Step.from_dict(example)
    print(f"\nTask: {step.history[0].content}\n$ {step.call.argument_text()}")
    print(f"\n--- before: {answer['original_lines']} lines, {answer['original_tokens']} tokens\n{step.output}")
    print(f"\n--- after: {answer['kept_line_count']} lines, {answer['pruned_tokens']} tokens\n{answer['pruned_code']}")
    print("\nThis head learned from a few dozen steps. Train a real one with: raypruner train data=PATH")
    print(f"Nothing is left running. To see the run in MLflow: {Path(sys.executable).with_name('raypruner')} ui")


def _open(request: str | urllib.request.Request) -> Any:
    """Past any proxy of the user's: the endpoint is on loopback."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120)


def _wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return _open(f"http://127.0.0.1:{port}/health").close()
        except OSError:
            time.sleep(0.5)
    raise UserError("the endpoint did not start")


def _example() -> dict[str, Any]:
    """The longest output among the steps that training held out."""
    records = map(json.loads, Path(BUNDLED_SAMPLE).read_bytes().splitlines())
    held_out = compress(records, read_corpus(BUNDLED_SAMPLE, None, SplitSettings()).held_out)
    return max(held_out, key=lambda record: len(record["tool_response"]))


def _prune(port: int, request: dict[str, Any]) -> dict[str, Any]:
    url, headers = f"http://127.0.0.1:{port}/prune", {"Content-Type": "application/json"}
    with _open(urllib.request.Request(url, json.dumps(request).encode(), headers)) as response:
        return json.load(response)
