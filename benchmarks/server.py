"""`raypruner serve` in a process of its own, and the tests' scripted upstream."""

import contextlib
import sys
import tempfile
from pathlib import Path

import psutil

from raypruner.support.processes import free_port, stop_tree, wait_until_healthy

COMMAND = [sys.executable, "-m", "raypruner"]
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


@contextlib.contextmanager
def served(*options):
    """Its URL and its process. It has a store of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        own = ["--port", str(port := free_port()), f"store.url={scratch}/db", "mlflow_interval_s=0"]
        server = psutil.Popen([*COMMAND, "serve", *own, *options])
        try:
            wait_until_healthy(server, url := f"http://127.0.0.1:{port}")
            yield url, server
        finally:
            stop_tree(server)


def scripted_upstream(delay_s=0.0):
    from upstream import ScriptedUpstream

    return ScriptedUpstream(delay_s=delay_s)
