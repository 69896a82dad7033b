"""`raypruner serve` in a process of its own, and the tests' scripted upstream."""

import contextlib
import functools
import os
import random
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil

from raypruner.support.processes import free_port, stop_tree, wait_until_healthy
from raypruner.support.storage import USER_FOLDER_VARIABLE

COMMAND = [sys.executable, "-m", "raypruner"]
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))


@contextlib.contextmanager
def served(*options):
    """Yields the URL and the process of a server with a store of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        own = ["--port", str(port := free_port()), f"store.url={scratch}/db", "mlflow_interval_s=0"]
        server = psutil.Popen([*COMMAND, "serve", *own, *options], env={**os.environ, USER_FOLDER_VARIABLE: scratch})
        try:
            wait_until_healthy(server, url := f"http://127.0.0.1:{port}")
            yield url, server
        finally:
            stop_tree(server)


def first_byte_ms(http, url, body, headers=None):
    started = time.perf_counter()
    with http.stream("POST", url, content=body, headers=headers) as response:
        took = time.perf_counter() - started
        response.raise_for_status().read()
    return 1000 * took


def resident_mb(server):
    return server.memory_info().rss / 1e6


def private_mb(server):
    """Return the resident memory that no file backs. USS would move as other programs map the same libraries."""
    parts = [process.memory_info() for process in [server, *server.children(recursive=True)]]
    return sum(part.rss - getattr(part, "shared", 0) for part in parts) / 1e6


@functools.cache
def _source():
    return "".join(path.read_text(errors="replace") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def source_text(chars, seed):
    """Return a piece of Python's standard library."""
    start = random.Random(seed).randrange(len(_source()) - chars)
    return _source()[start : start + chars]


def scripted_upstream(delay_s=0.0):
    from upstream import ScriptedUpstream

    return ScriptedUpstream(delay_s=delay_s)
