"""The cluster on this machine: the environment that keeps it here, and `raypruner up` and `down`."""

import json
import os
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from raypruner.support.environment import NO_TELEMETRY, USER_HOME
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port, listens, living_process, require_free_port, stop_tree
from raypruner.support.storage import HOME_VARIABLE, USER_FOLDER_VARIABLE, home, make_private, user_folder, write_bytes

RAY_COMMAND = [sys.executable, "-m", "ray.scripts.scripts"]

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_START_TIMEOUT_S = 120


def _token() -> dict[str, str]:
    """Ray's token lives where the user's own `ray job submit` looks for it."""
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        subprocess.run([*RAY_COMMAND, "get-auth-token", "--generate"], capture_output=True, check=True)
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def local_cluster_environment() -> dict[str, str]:
    """Return the variables to add for Ray's processes."""
    # Ray asks cloud metadata addresses where it runs, unless this file is in its home.
    private_home = make_private(home()) / "ray-home"
    private_home.mkdir(parents=True, exist_ok=True)
    (private_home / "ray_bootstrap_config.yaml").write_text("{}\n")
    user = Path.home()
    # What workers would otherwise look for in that private home.
    inherited = {
        "XDG_CACHE_HOME": user / ".cache",
        "AWS_CONFIG_FILE": user / ".aws" / "config",
        "AWS_SHARED_CREDENTIALS_FILE": user / ".aws" / "credentials",
        "PYTHONUSERBASE": user / ".local",
        "TRITON_HOME": user,
    }
    return {
        **NO_TELEMETRY,
        **LOOPBACK,
        **{name: os.environ.get(name, str(path)) for name, path in inherited.items()},
        # At Ray's default of 15, workers get almost no time beside a build or another busy program.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
        "HOME": str(private_home),
        USER_HOME: str(user),
        HOME_VARIABLE: str(home()),
        USER_FOLDER_VARIABLE: str(user_folder()),
        **_token(),
        # The shebang of jobs/train.py must find this Python.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }


def local_cpus() -> int:
    """Ray's CPUs only schedule. With four, a job and an endpoint fit side by side on a small laptop."""
    return max(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class LocalCluster:
    pid: int
    started: float
    address: str
    dashboard: str

    @property
    def address_for_clients(self) -> str:
        """Ray's own commands turn 127.0.0.1 into the machine's network address. They leave this spelling of it."""
        return self.address.replace("127.0.0.1", "[::ffff:127.0.0.1]")

    def process(self) -> psutil.Process | None:
        return living_process(self.pid, self.started)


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
        from ray._common.utils import get_ray_address_file

        # This is where `ray job submit` and `serve run` look for a cluster.
        Path(get_ray_address_file(None)).write_text(cluster.address_for_clients)
        return cluster


def down() -> bool:
    """Stop the cluster. Return False if there was none."""
    cluster = running()
    if cluster and (process := cluster.process()):
        stop_tree(process)
        from ray._common.utils import reset_ray_address
        from ray._private.utils import read_ray_address

        if read_ray_address() in (cluster.address, cluster.address_for_clients):  # else ray.init() would wait for it
            reset_ray_address()
    _state_file().unlink(missing_ok=True)
    return cluster is not None


def _state_file() -> Path:
    return home() / "cluster.json"
