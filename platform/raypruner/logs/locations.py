"""The files that a path, a glob, an S3 prefix or a data set on the hub stands for."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path

from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location, S3Path, locate

_WILDCARD = re.compile(r"[*?[]")
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".traj", ".gz", ".zst", ".parquet")
_HUB_URL = re.compile(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
_NEVER_LOGS = {".git", ".raypruner", ".venv"}


def find_files(location: str) -> list[Location]:
    """List the files in name order. Hidden files are found only if they are named."""
    try:
        files = _hub_files(location) if location.startswith("hf://") else _matches(location)
    except OSError as error:
        raise UserError(f"{location}: cannot be read: {summary(error)}") from None
    if not files:
        raise UserError(f"{location}: {'matches' if _WILDCARD.search(location) else 'holds'} no file")
    return sorted(set(files), key=str)


def is_pipe(path: Location) -> bool:
    return isinstance(path, Path) and path.is_fifo()


def _matches(location: str) -> list[Location]:
    path = locate(location)
    if path.is_file() or is_pipe(path):
        return [path]
    if path.is_dir():
        return _files_under(path)
    if _WILDCARD.search(location):
        return _s3_glob(path) if isinstance(path, S3Path) else _local_glob(path)
    owner, _, name = location.partition("/")
    # A mistyped path must not be sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", location) or Path(owner).exists() or name.endswith(_DATA_SUFFIXES):
        raise UserError(f"{location}: no such file or folder")
    return _hub_files(location)


def _files_under(folder: Location) -> list[Location]:
    if isinstance(folder, S3Path):
        return [path for path in folder.rglob("[!.]*") if not str(path).endswith("/")]
    inside = (path for path in folder.rglob("[!.]*") if _NEVER_LOGS.isdisjoint(path.relative_to(folder).parts))
    return [path for path in inside if path.is_file()]


def _local_glob(pattern: Path) -> list[Location]:
    found = map(Path, glob.iglob(str(pattern), recursive=True))
    return [file for path in found for file in (_files_under(path) if path.is_dir() else [path])]


def _s3_glob(pattern: S3Path) -> list[Location]:
    folder = S3Path(pattern.bucket, _WILDCARD.split(pattern.key)[0].rpartition("/")[0], pattern.endpoint)
    parts = pattern.key.split("/")
    return [path for path in _files_under(folder) if _is_within(str(path).split("/")[3:], parts)]


def _is_within(names: list[str], pattern: list[str]) -> bool:
    """Tell whether the pattern matches the path or a folder above it, as a shell would match."""
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return any(_is_within(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], pattern[0]) and _is_within(names[1:], pattern[1:])


def _hub_files(location: str) -> list[Location]:
    from huggingface_hub import snapshot_download

    if not (url := _HUB_URL.fullmatch(f"hf://{location.removeprefix('hf://')}")):
        raise UserError(f"{location}: expected hf://datasets/OWNER/NAME[@REVISION][/PATH]")
    name, revision, inside = url[1], url[2], (url[3] or "").strip("/")
    wanted = inside.replace("**/", "*")
    patterns = [wanted, f"{wanted}/*"] if inside else [f"*{suffix}" for suffix in _DATA_SUFFIXES]
    try:
        folder = Path(snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=patterns))
    except Exception as error:  # the hub client raises its own, its HTTP library's and ValueError
        raise UserError(f"{location}: no such file or folder, and the hub says: {summary(error)}") from None
    return _local_glob(Path(glob.escape(str(folder)), inside))
