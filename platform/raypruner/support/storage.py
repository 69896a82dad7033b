"""Where raypruner keeps things: a local folder or S3."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlencode

import platformdirs

from raypruner.support.errors import UserError, summary

HOME_VARIABLE = "RAYPRUNER_HOME"
# The local cluster sets it, since Ray's processes have another home.
USER_FOLDER_VARIABLE = "RAYPRUNER_USER_FOLDER"
ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL"
PARALLEL_REQUESTS = 16
SHARED_STORAGE_ADVICE = "use s3:// or a folder that all nodes share"


@cache
def _s3(bucket: str, endpoint: str | None) -> Any:
    from pyarrow.fs import FileSystem

    options = {"allow_delayed_open": "true"} | ({"endpoint_override": endpoint} if endpoint else {})
    return FileSystem.from_uri(f"s3://{bucket}?{urlencode(options)}")[0]


@dataclass(frozen=True, order=True)
class S3Path:
    """A path in pyarrow's S3 file system, with pathlib's names. Its endpoint travels to workers, credentials never."""

    bucket: str
    key: str
    endpoint: str | None = None
    listed_size: int | None = field(default=None, compare=False, repr=False)
    """A listing gives it, which spares a request for each file."""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def filesystem(self) -> Any:
        return _s3(self.bucket, self.endpoint)

    @property
    def path(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def is_file(self) -> bool:
        return self.filesystem.get_file_info(self.path).is_file

    def is_dir(self) -> bool:
        return self.filesystem.get_file_info(self.path).type.name == "Directory"

    def rglob(self, pattern: str) -> Iterator["S3Path"]:
        from pyarrow.fs import FileSelector

        for found in self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True, recursive=True)):
            if found.is_file and PurePosixPath(found.base_name).match(pattern):
                yield replace(self, key=found.path.partition("/")[2], listed_size=found.size)

    def open(self, mode: str) -> IO[bytes]:
        """Open the object for reading. Without the buffer every line would be a request."""
        return io.BufferedReader(self.filesystem.open_input_file(self.path), 2**23)

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read()

    def write_bytes(self, data: bytes) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as file:
            file.write(data)

    def unlink(self, missing_ok: bool = True) -> None:
        if self.is_file():
            self.filesystem.delete_file(self.path)


Location = Path | S3Path


def locate(text: str) -> Location:
    if not text.startswith("s3://"):
        return Path(text).expanduser()
    bucket, _, key = text.removeprefix("s3://").partition("/")
    endpoint = os.environ.get(f"{ENDPOINT_VARIABLE}_S3") or os.environ.get(ENDPOINT_VARIABLE)
    return S3Path(bucket, key.strip("/"), endpoint)


def size_of(file: Location) -> int:
    if isinstance(file, Path):
        return file.stat().st_size if file.exists() else 0  # agents delete their old logs
    return file.filesystem.get_file_info(file.path).size if file.listed_size is None else file.listed_size


def real_place(path: Location) -> Location:
    """The result is equal for all the links and spellings that lead to one file."""
    return Path(os.path.realpath(path)) if isinstance(path, Path) else path


def home() -> Path:
    """Return the folder for training: the default storage, the MLflow store and the local cluster's state."""
    if chosen := os.environ.get(HOME_VARIABLE):
        return Path(chosen).expanduser().resolve()
    # Ray deletes its copy of a job's --working-dir, so results must not go there.
    uploaded = "working_dir_files" in Path.cwd().parts
    return (Path.home() if uploaded else Path.cwd()) / ".raypruner"


def user_folder() -> Path:
    """Return the user's own folder, which holds the server's state wherever the server is started."""
    chosen = os.environ.get(USER_FOLDER_VARIABLE) or os.environ.get(HOME_VARIABLE)
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_state_path("raypruner", appauthor=False)


def make_private(folder: Path) -> Path:
    """Create a folder that only its owner can enter and that git ignores. A folder with other uses is left as it is."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_ours = folder.name in (".raypruner", "raypruner") or not any(folder.iterdir())
    if is_ours and not (folder / ".gitignore").exists():
        folder.chmod(0o700)
        (folder / ".gitignore").write_text("*\n")
    return folder


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block ends, so readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Location, data: bytes, private: bool = False) -> None:
    """Write the whole file or nothing."""
    if isinstance(path, S3Path):
        path.write_bytes(data)
    else:
        with replacing(path, private) as partial:
            partial.write_bytes(data)


def write_private(path: Location, data: bytes) -> None:
    """Write a file that only its owner can read. On S3 the bucket's policy decides."""
    write_bytes(path, data, private=True)


def read_if_present(path: Location) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def remove_folder(folder: Location) -> None:
    if isinstance(folder, S3Path):
        folder.filesystem.delete_dir(folder.path)
    else:
        shutil.rmtree(folder)


@contextmanager
def naming_storage() -> Iterator[None]:
    """Report a failure to read or write as a fault of the `storage` setting."""
    try:
        yield
    except OSError as error:
        raise UserError(f"storage: {summary(error)}") from None
