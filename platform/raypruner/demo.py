"""`make demo`: train on the bundled sample, and prune one output through the live endpoint."""

import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

import psutil

from raypruner.cluster.processes import free_port, stop_tree
from raypruner.console import say
from raypruner.errors import UserError

_COMMAND = [sys.executable, "-m", "raypruner"]
_START_TIMEOUT_S = 300
# A file that the sample does not hold.
_EXAMPLE = Path(__file__).with_name("hardware.py")
_TASK = "Training is slow on my CPU. Which precision does `auto` choose there?"


def run_demo() -> None:
    say("== 1/3 Training a head on the bundled sample")
    if subprocess.run([*_COMMAND, "train", "--config", "demo", "mlflow.run_name=demo"]).returncode:
        raise UserError("training failed")

    say("== 2/3 Starting the endpoint")
    port = free_port()
    server = subprocess.Popen([*_COMMAND, "serve", "--port", str(port)])
    try:
        _wait_until_ready(server, port)
        say("== 3/3 Pruning an output that the head has not seen")
        output = f"<returncode>0</returncode>\n<output>\n{_EXAMPLE.read_text()}</output>"
        answer = _prune(port, output)
    finally:
        if server.poll() is None:
            stop_tree(psutil.Process(server.pid))

    print(f"\nTask: {_TASK}\n$ cat {_EXAMPLE.name}")
    print(f"\n--- before: {answer['original_lines']} lines, {answer['original_tokens']} tokens\n{output}")
    print(f"\n--- after: {answer['kept_line_count']} lines, {answer['pruned_tokens']} tokens\n{answer['pruned_code']}")
    print(f"\nNothing is left running. To see the run in MLflow: {Path(sys.executable).with_name('raypruner')} ui")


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


def _prune(port: int, output: str) -> dict[str, Any]:
    request = {
        "history": [{"role": "user", "content": _TASK}],
        "thought": "compute_dtype should show how `auto` is decided.",
        "tool_call": {"name": "bash", "arguments": {"command": f"cat {_EXAMPLE.name}"}},
        "tool_response": output,
    }
    url, headers = f"http://127.0.0.1:{port}/prune", {"Content-Type": "application/json"}
    with _open(urllib.request.Request(url, json.dumps(request).encode(), headers)) as response:
        return json.load(response)
