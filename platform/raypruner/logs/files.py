"""Reading records from JSON Lines, gzip and Parquet, one at a time."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pyarrow.parquet
from pydantic import BaseModel, ValidationError

from raypruner.errors import UserError, first_problem, summary

Record = TypeVar("Record", bound=BaseModel)

MAX_RECORD_BYTES = 64 * 2**20
_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


def read_records(location: str, schema: type[Record]) -> Iterator[tuple[str, Record]]:
    """The checked records of a file, or of a folder's files in name order, each after its place."""
    for path in _files(location):
        rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else _json_rows(path)
        try:
            for place, row in rows:
                if not isinstance(row, dict):
                    raise UserError(f"{place}: expected one JSON object per line")
                try:
                    yield place, schema.model_validate(row)
                except ValidationError as error:
                    raise UserError(f"{place}: {first_problem(error)}") from None
        except (OSError, EOFError, zlib.error, pyarrow.ArrowException) as error:
            raise UserError(f"{path}: cannot be read: {summary(error)}") from None


def _files(location: str) -> list[Path]:
    path = Path(location).expanduser()
    if not path.exists():
        raise UserError(f"{location}: no such file or folder")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.]*") if file.name.lower().endswith(_SUFFIXES))
    if not files:
        raise UserError(f"{location}: holds no {', '.join(_SUFFIXES)} file")
    return files


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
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


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=16)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"{path}: row {number}", _without_nulls(row)


def _without_nulls(value: Any) -> Any:
    """A Parquet struct has the fields of every row; those that this row lacked read as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
