"""The files that a task gives the agent."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from raypruner.bench.tasks import Task
from raypruner.support.errors import UserError, redact
from raypruner.support.storage import home

_COMMITTER = ("-c", "user.name=raypruner", "-c", "user.email=", "-c", "commit.gpgsign=false")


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
    """Once on each node."""
    clone = home() / "bench" / "repos" / hashlib.sha256(url.encode()).hexdigest()[:16]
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
