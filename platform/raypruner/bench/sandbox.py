"""mini-swe-agent's sandboxes, offline and with only a task's own files."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.environments.extra.bubblewrap import BubblewrapEnvironment

from raypruner.bench.settings import SandboxSettings
from raypruner.bench.tasks import Task
from raypruner.support.errors import UserError, redact
from raypruner.support.storage import home, make_private

FOLDER = "/testbed"
_MOST_OUTPUT_BYTES = 16 * 2**20
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_COMMITTER = ("-c", "user.name=raypruner", "-c", "user.email=", "-c", "commit.gpgsign=false")


class _Bounded:
    """A command gets no input, and cannot fill the host's memory with its output."""

    config: Any

    def execute(self, action: dict[str, Any], *arguments: Any, **options: Any) -> dict[str, Any]:
        command = f"bash -c {shlex.quote(str(action['command']))} </dev/null 2>&1"
        script = f"cd {FOLDER} && {command} | stdbuf -o0 head -c {_MOST_OUTPUT_BYTES}; exit ${{PIPESTATUS[0]}}"
        output = super().execute({"command": script}, *arguments, **options)  # type: ignore[misc]
        if output.get("extra", {}).get("exception_type") == "TimeoutExpired":  # its message holds the host's paths
            output["exception_info"] = f"The command was stopped after {self.config.timeout} s."
        return output


class Docker(_Bounded, DockerEnvironment):
    pass


class Bubblewrap(_Bounded, BubblewrapEnvironment):
    pass


@contextmanager
def sandbox(task: Task, settings: SandboxSettings, writable: bool, options: dict[str, Any]) -> Iterator[Any]:
    """`options` are those of mini-swe-agent's environment: `timeout` and `env`."""
    with tempfile.TemporaryDirectory(prefix="raypruner-", ignore_cleanup_errors=True) as scratch:
        files, temporary = Path(scratch, "files"), Path(scratch, "tmp")
        files.mkdir()
        temporary.mkdir()
        if not (settings.kind == "docker" and writable):  # SWE-bench's images hold their repository
            fill(files, task, settings.repos)
        if settings.kind == "docker":
            environment: Any = _docker(task, settings, None if writable else files, options)
        else:
            arguments = _bubblewrap_arguments(files, temporary, writable)
            # Not `--clearenv`, after which /proc/1/environ still shows the host's variables.
            environment = Bubblewrap(executable="env", wrapper_args=arguments, cwd=str(temporary), **options)
        try:
            # Else the model would be told of a broken sandbox, and its failure would count.
            if (probe := environment.execute({"command": "true"}))["returncode"]:
                raise OSError(f"the sandbox does not start: {probe['exception_info'] or probe['output']}")
            yield environment
        finally:
            environment.cleanup()


def _docker(task: Task, settings: SandboxSettings, files: Path | None, options: dict[str, Any]) -> Docker:
    from minisweagent.run.benchmarks.swebench import get_swebench_docker_image_name

    arguments = ["--rm", "--network=none", "--security-opt=no-new-privileges", "--pids-limit=4096"]
    if files:
        image = settings.image
        arguments += ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", f"--volume={files}:{FOLDER}:ro"]
    else:
        image = get_swebench_docker_image_name({"instance_id": task.id, "image_name": task.image})
    limits: dict[str, Any] = {"pull_timeout": 1800, "container_timeout": "12h"}
    return Docker(image=image, cwd=FOLDER, run_args=arguments, interpreter=["bash", "-c"], **limits, **options)


def _bubblewrap_arguments(files: Path, temporary: Path, writable: bool) -> list[str]:
    return [
        *("-i", "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin", "HOME=/tmp", "LANG=C.UTF-8", "bwrap"),
        *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
        *("--proc", "/proc", "--dev", "/dev", "--bind", str(temporary), "/tmp"),
        *("--bind" if writable else "--ro-bind", str(files), FOLDER),
    ]


def fill(folder: Path, task: Task, repos: str) -> None:
    """A repository comes as one commit: its later history would give the solution away."""
    if not (task.repo and task.commit):
        (folder / "data.txt").write_bytes((task.data or "").encode(errors="replace"))
        return
    clone = _clone(f"{repos.rstrip('/')}/{task.repo}", task.commit)
    _git("init", "--quiet", "--template=", folder)
    index = {"GIT_INDEX_FILE": str(folder / ".git" / "index")}
    _git("--git-dir", clone, "--work-tree", folder, "checkout", "--quiet", task.commit, "--", ":/", **index)
    (folder / ".git" / "index").unlink()
    _git("-C", folder, "add", "--force", "--all")
    _git("-C", folder, *_COMMITTER, "commit", "--quiet", "--no-verify", "--message", task.commit)


def _clone(url: str, commit: str) -> Path:
    """Clone the repository once on each node."""
    clone = make_private(home()) / "bench" / "repos" / hashlib.sha256(url.encode()).hexdigest()[:16]
    clone.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(clone.with_suffix(".lock")):
        if not clone.exists():
            shutil.rmtree(partial := clone.with_suffix(".partial"), ignore_errors=True)
            _git("clone", "--quiet", "--bare", "--", url, partial)
            partial.rename(clone)
        try:
            _git("--git-dir", clone, "cat-file", "-e", commit)
        except UserError:  # it is newer than the clone, or on no branch
            _git("--git-dir", clone, "fetch", "--quiet", "origin", commit)
    return clone


def _git(*arguments: str | Path, **variables: str) -> None:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **variables}
    done = subprocess.run(["git", *arguments], env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(f"sandbox.repos: git says: {redact(' '.join(done.stderr.split()))[:300]}")
