"""The environment that keeps a local Ray cluster on this machine."""

import os
import subprocess
import sys
from pathlib import Path

from raypruner.support.storage import HOME_VARIABLE, USER_FOLDER_VARIABLE, home, make_private, user_folder

USER_HOME = "RAYPRUNER_USER_HOME"
RAY_COMMAND = [sys.executable, "-m", "ray.scripts.scripts"]

# Read when Ray or MLflow is imported, so they are set before that.
_NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, `ray start` still reports that they are off. No client can open this URL.
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
}
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def prepare_process() -> None:
    """Turn telemetry off, and give a job on the local cluster the user's own home back."""
    os.environ.update(_NO_TELEMETRY)
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]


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
        **_NO_TELEMETRY,
        **LOOPBACK,
        **{name: os.environ.get(name, str(path)) for name, path in inherited.items()},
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
