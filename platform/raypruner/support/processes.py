"""Ports, variables and process trees of the services that we start."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator, Mapping

import psutil

from raypruner.support.errors import UserError


@contextlib.contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def require_free_port(port: int, option: str) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"{option}: cannot listen on port {port} ({error}); choose another") from None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until_healthy(server: psutil.Popen, url: str, seconds: float = 300) -> None:
    """Wait until its `/health` answers 200. It is on loopback, so no proxy of the user's is asked."""
    import httpx

    deadline = time.monotonic() + seconds
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return
            time.sleep(0.02)
    raise UserError(f"the server at {url} did not start")


def living_process(pid: int, started: float) -> psutil.Process | None:
    """Return None once the process has ended, also when another now has its id."""
    try:
        process = psutil.Process(pid)
        alive = abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return None
    return process if alive else None


def stop_tree(root: psutil.Process, grace_s: float = 3) -> None:
    """End a process and its descendants, by id. `ray stop` would end every Ray process on the machine."""
    with contextlib.suppress(psutil.NoSuchProcess):
        tree = [root, *root.children(recursive=True)]
        for ending in (psutil.Process.terminate, psutil.Process.kill):
            for process in tree:
                with contextlib.suppress(psutil.NoSuchProcess):
                    ending(process)
            _, tree = psutil.wait_procs(tree, timeout=grace_s)
