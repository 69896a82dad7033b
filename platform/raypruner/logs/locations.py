"""The files that a path, a glob, an S3 prefix or a data set on the hub stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from raypruner.support.console import say
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location, S3Path, locate, real_place

_WILDCARD = re.compile(r"[*?[]")
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".traj", ".gz", ".zst", ".parquet")
_HUB_URL = re.compile(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
_NEVER_LOGS = {".git", ".raypruner", ".venv"}


def find_files(location: str) -> list[Location]:
    """List the files in name order. Hidden files are found only if they are named."""
    try:
        found = _hub_files(location) if location.startswith("hf://") else _matches(location)
        files = [file for file in distinct(sorted(found, key=_links_last)) if _is_input(file)]
    except OSError as error:
        raise UserError(f"{location}: cannot be read: {summary(error)}") from None
    if not files:
        raise UserError(f"{location}: {'matches' if _WILDCARD.search(location) else 'holds'} no file")
    return sorted(files, key=str)


def distinct(files: Iterable[Location]) -> list[Location]:
    """Keep the first name of each file."""
    names: dict[Location, Location] = {}
    for file in files:
        names.setdefault(real_place(file), file)
    return list(names.values())


def is_pipe(path: Location) -> bool:
    return isinstance(path, Path) and path.is_fifo()


def _links_last(file: Location) -> tuple[bool, int, str]:
    """A file's own name is better than a link's, since its suffix tells how it is packed."""
    return isinstance(file, Path) and file.is_symlink(), len(str(file)), str(file)


def _is_input(file: Location) -> bool:
    if isinstance(file, S3Path) or is_pipe(file):
        return True
    if not file.exists():
        say(f"skipped {file}: the link leads nowhere")
        return False
    # `steps logs > logs/steps.jsonl` would read what it writes, until the disk is full.
    if os.path.samestat(file.stat(), os.fstat(1)):
        say(f"skipped {file}: this command writes to it")
        return False
    return True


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
    inside = (parent / name for parent, names in _walk(folder) for name in names if not name.startswith("."))
    return [path for path in inside if path.is_file() or not path.exists()]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder once, with the names of its files. Links to folders are followed."""
    seen = set()
    for name, folders, files in os.walk(top, onerror=_say_skipped, followlinks=True):
        parent = Path(name)
        if (place := real_place(parent)) in seen:
            folders.clear()
            continue
        seen.add(place)
        folders[:] = sorted(one for one in folders if one not in _NEVER_LOGS and not _leads_back(parent / one))
        yield parent, files


def _say_skipped(error: OSError) -> None:
    say(f"skipped {error.filename}: {error.strerror}")


def _leads_back(folder: Path) -> bool:
    """A link to a folder above itself is a loop, and would also bring in all that lies beside the logs."""
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _local_glob(pattern: Path) -> list[Location]:
    return [file for path in _expand(pattern.parts) for file in (_files_under(path) if path.is_dir() else [path])]


def _expand(pattern: tuple[str, ...]) -> list[Path]:
    """`glob` would follow a loop of links under `**`."""
    if "**" not in pattern[:-1]:  # a last `**` is as good as `*`, since a folder stands for all that it holds
        found = map(Path, glob.iglob(str(Path(*pattern))))
        return [path for path in found if not (path.is_dir() and _leads_back(path))]
    stars = pattern.index("**")
    return [
        path
        for top in filter(Path.is_dir, _expand(pattern[:stars]))
        for folder, _ in _walk(top)
        if not any(name.startswith(".") for name in folder.relative_to(top).parts)
        for path in _expand(Path(glob.escape(str(folder)), *pattern[stars + 1 :]).parts)
    ]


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
