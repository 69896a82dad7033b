"""The long-lived local cluster of `raypruner up` and `raypruner down`."""

import json
import os
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from raypruner.cluster.environment import RAY_COMMAND, local_cluster_environment, local_cpus
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port, listens, require_free_port, stop_tree
from raypruner.support.storage import home, write_bytes

_START_TIMEOUT_S = 120


@dataclass(frozen=True)
class LocalCluster:
    pid: int
    started: float
    address: str
    dashboard: str

    def process(self) -> psutil.Process | None:
        """Return None once it has ended, also when another process now has its id."""
        try:
            process = psutil.Process(self.pid)
            alive = abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return None
        return process if alive else None


def running() -> LocalCluster | None:
    cluster = LocalCluster(**json.loads(_state_file().read_bytes())) if _state_file().exists() else None
    return cluster if cluster and cluster.process() else None


def up(port: int, dashboard_port: int) -> LocalCluster:
    """Start the cluster in the current folder, unless it is running, and wait until it takes jobs."""
    environment = {**os.environ, **local_cluster_environment()}
    environment.pop("RAY_ADDRESS", None)
    with FileLock(home() / "cluster.lock"):
        if cluster := running():
            return cluster
        require_free_port(port, "--port")
        require_free_port(dashboard_port, "--dashboard-port")
        agent_port = free_port()
        options = {
            "node-ip-address": "127.0.0.1",
            "port": port,
            "dashboard-host": "127.0.0.1",
            "dashboard-port": dashboard_port,
            "dashboard-agent-listen-port": agent_port,
            "ray-client-server-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": local_cpus(),
        }
        log = home() / "cluster.log"
        with log.open("wb") as output:
            head = subprocess.Popen(
                [*RAY_COMMAND, "start", "--head", "--block", *(f"--{name}={value}" for name, value in options.items())],
                env={**environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        started = psutil.Process(head.pid).create_time()
        cluster = LocalCluster(head.pid, started, f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}")
        write_bytes(_state_file(), json.dumps(asdict(cluster)).encode())
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not ("Ray runtime started" in log.read_text() and listens(agent_port)):
            if head.poll() is not None or time.monotonic() > deadline:
                down()
                raise UserError(f"Ray did not start; see {log}")
            time.sleep(0.2)
        return cluster


def down() -> bool:
    """Stop the cluster. Return False if there was none."""
    cluster = running()
    if cluster and (process := cluster.process()):
        stop_tree(process)
        from ray._common.utils import reset_ray_address
        from ray._private.utils import read_ray_address

        if read_ray_address() == cluster.address:  # else the user's next ray.init() would wait for it
            reset_ray_address()
    _state_file().unlink(missing_ok=True)
    return cluster is not None


def _state_file() -> Path:
    return home() / "cluster.json"
