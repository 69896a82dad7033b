"""Where raypruner keeps things, and how it reads and writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def home() -> Path:
    """The folder for features, runs, the default MLflow store and the local cluster's state."""
    if chosen := os.environ.get("RAYPRUNER_HOME"):
        return Path(chosen).expanduser().resolve()
    # Ray deletes its copy of a job's --working-dir, so results must not go there.
    uploaded = "working_dir_files" in Path.cwd().parts
    return (Path.home() if uploaded else Path.cwd()) / ".raypruner"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block ends, so readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
