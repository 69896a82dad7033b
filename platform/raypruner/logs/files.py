"""Reading records from JSON Lines, gzip and Parquet, one at a time."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow.parquet
from huggingface_hub import snapshot_download
from pydantic import BaseModel, ValidationError

from raypruner.errors import UserError, first_problem, summary
from raypruner.storage import Location, locate

Record = TypeVar("Record", bound=BaseModel)

MAX_RECORD_BYTES = 64 * 2**20
_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


def read_records(location: str, schema: type[Record]) -> Iterator[tuple[str, Record]]:
    """The checked records of a file, or of a folder's files in name order, each after its place."""
    reading: object = location
    try:
        for path in _files(location):
            reading = path
            with path.open("rb") as file:
                for place, row in (_parquet_rows if path.suffix.lower() == ".parquet" else _json_rows)(path, file):
                    if not isinstance(row, dict):
                        raise UserError(f"{place}: expected one JSON object per line")
                    try:
                        yield place, schema.model_validate(row)
                    except ValidationError as error:
                        raise UserError(f"{place}: {first_problem(error)}") from None
    except (OSError, EOFError, zlib.error, pyarrow.ArrowException) as error:
        raise UserError(f"{reading}: cannot be read: {summary(error)}") from None


def _files(location: str) -> list[Location]:
    path = locate(location)
    if path.is_file() or (isinstance(path, Path) and path.is_fifo()):
        return [path]
    if not path.is_dir():
        path = _hub_data_set(location)
    files = sorted((file for file in path.rglob("[!.]*") if file.name.lower().endswith(_SUFFIXES)), key=str)
    if not files:
        raise UserError(f"{location}: holds no {', '.join(_SUFFIXES)} file")
    return list(files)


def _hub_data_set(location: str) -> Path:
    owner, _, name = location.partition("/")
    # A mistyped path must not be sent to the hub.
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", location) or Path(owner).exists() or name.endswith(_SUFFIXES):
        raise UserError(f"{location}: no such file or folder")
    try:
        return Path(snapshot_download(location, repo_type="dataset", allow_patterns=[f"*{end}" for end in _SUFFIXES]))
    except Exception as error:  # the hub client raises its own, its HTTP library's and ValueError
        raise UserError(f"{location}: no such file or folder, and the hub says: {summary(error)}") from None


def _json_rows(path: Location, raw: IO[bytes]) -> Iterator[tuple[str, Any]]:
    with gzip.open(raw) if path.suffix.lower() == ".gz" else raw as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""), 1):
            place = f"{path}:{number}"
            if len(line) > MAX_RECORD_BYTES:
                raise UserError(f"{place}: the record is over {MAX_RECORD_BYTES >> 20} MiB")
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield place, json.loads(text)
            except UnicodeDecodeError:
                raise UserError(f"{place}: not UTF-8 text") from None
            except (ValueError, RecursionError) as error:
                raise UserError(f"{place}: not one JSON object per line: {summary(error)}") from None


def _parquet_rows(path: Location, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=16)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"{path}: row {number}", _without_nulls(row)


def _without_nulls(value: Any) -> Any:
    """A Parquet struct has the fields of every row; those that this row lacked read as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
