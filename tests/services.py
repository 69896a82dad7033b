"""Running the product's commands as a user would."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from raypruner.cli import main
from raypruner.support.processes import stop_tree, wait_until_healthy
from raypruner.support.storage import locate

REPOSITORY = Path(__file__).parents[1]


def _environment(changes):
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **changes}


def run(*command, cwd=REPOSITORY, succeeds=True, **environment):
    """Returns standard output and error together."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=_environment(environment),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def call(*arguments):
    """`raypruner` in this process. Returns its exit status."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def _heed_interrupts():
    """A shell starts background jobs, and so perhaps the tests, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextlib.contextmanager
def started(*command, cwd=REPOSITORY, output=None, **environment):
    process = psutil.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=_environment(environment),
        stdout=output,
        stderr=output,
        preexec_fn=_heed_interrupts,
    )
    try:
        yield process
    finally:
        stop_tree(process)


def wait_for(condition, seconds=450):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def hosts_in_use(root):
    """Every address that a process tree listens on or is connected to."""
    hosts = set()
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            for connection in process.net_connections("tcp"):
                if address := connection.laddr if connection.status == psutil.CONN_LISTEN else connection.raddr:
                    hosts.add(address.ip.removeprefix("::ffff:"))
    return hosts


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def trained_head(printed):
    return locate(shlex.split(re.search(r"serve it with: (.*)", printed)[1])[-1])


def run_record(head):
    return json.loads((locate(str(head).removesuffix("/head")) / "run.json").read_bytes())


@contextlib.contextmanager
def mlflow_server(port, folder, *options):
    command = ["mlflow", "server", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///mlflow.db"]
    with started(*command, *options, cwd=folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as process:
        wait_until_healthy(process, f"http://127.0.0.1:{port}")
        yield f"http://127.0.0.1:{port}"


def actors(root, name):
    """The processes of a cluster that run this Ray actor class."""
    found = []
    for process in root.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{name}")
    return found
