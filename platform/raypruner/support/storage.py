"""Where raypruner keeps things: a local folder or S3."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raypruner.support.s3 import S3Path

Location = Path | S3Path
SHARED_STORAGE_ADVICE = "use s3:// or a folder that all nodes share"


def home() -> Path:
    """The folder for the default storage and MLflow store, and for the local cluster's state."""
    if chosen := os.environ.get("RAYPRUNER_HOME"):
        return Path(chosen).expanduser().resolve()
    # Ray deletes its copy of a job's --working-dir, so results must not go there.
    uploaded = "working_dir_files" in Path.cwd().parts
    return (Path.home() if uploaded else Path.cwd()) / ".raypruner"


def locate(text: str) -> Location:
    return S3Path.parse(text) if text.startswith("s3://") else Path(text).expanduser()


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


def write_bytes(path: Location, data: bytes) -> None:
    """All at once or not at all, which S3 gives by itself."""
    if isinstance(path, S3Path):
        path.write_bytes(data)
    else:
        with replacing(path) as partial:
            partial.write_bytes(data)


def read_if_present(path: Location) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def remove_folder(folder: Location) -> None:
    if isinstance(folder, S3Path):
        for path in list(folder.rglob("*")):
            path.unlink()
    else:
        shutil.rmtree(folder)
