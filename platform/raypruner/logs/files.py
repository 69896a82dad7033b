"""The JSON values in a file: JSON Lines, whole documents or Parquet rows, compressed or not."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import IO, Any, NoReturn, TypeVar

import pyarrow.parquet
from pydantic import BaseModel, ValidationError

from raypruner.logs.json_text import OnProblem, json_values
from raypruner.logs.locations import find_files
from raypruner.support.errors import UserError, first_problem, summary
from raypruner.support.storage import Location

Record = TypeVar("Record", bound=BaseModel)

MAX_RECORD_BYTES = 64 * 2**20
MAX_LOG_BYTES = 2**30
RECORD_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")


def read_records(location: str, schema: type[Record]) -> Iterator[tuple[str, Record]]:
    """The checked records of a file, or of a folder's files in name order, each after its place."""
    files = find_files(location)
    for path in [file for file in files if file.name.lower().endswith(RECORD_SUFFIXES)] or files:
        yield from records_in(path, schema)


def records_in(path: Location, schema: type[Record]) -> Iterator[tuple[str, Record]]:
    for place, value in read_values(path, _refuse, MAX_RECORD_BYTES):
        rows = [(f"{place}[{n}]", row) for n, row in enumerate(value)] if isinstance(value, list) else [(place, value)]
        for row_place, row in rows:
            if not isinstance(row, dict):
                _refuse(place, "expected one JSON object per line")
            try:
                yield row_place, schema.model_validate(row)
            except ValidationError as error:
                _refuse(row_place, first_problem(error))


def read_values(
    path: Location, on_problem: OnProblem, limit: int = MAX_LOG_BYTES
) -> Generator[tuple[str, Any], None, None]:
    """Each value after its place. `limit` bounds the bytes of one value."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                yield from _parquet_rows(path, file)
            else:
                yield from json_values(str(path), _lines(path, file, on_problem, limit), on_problem, limit)
    except UnicodeDecodeError:
        on_problem(str(path), "not UTF-8 text")
    except (OSError, zlib.error, pyarrow.ArrowException) as error:
        on_problem(str(path), f"cannot be read: {summary(error)}")


def _refuse(place: str, problem: str) -> NoReturn:
    raise UserError(f"{place}: {problem}") from None


class _UpToTheCut(io.RawIOBase):
    """A compressed stream that was cut off ends there, so that its last piece is not lost."""

    def __init__(self, stream: gzip.GzipFile, on_cut: Callable[[], None]) -> None:
        self._stream, self._on_cut, self._is_cut = stream, on_cut, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self._is_cut else self._stream.readinto1(buffer)
        except EOFError:
            self._is_cut = True
            self._on_cut()
            return 0


def _lines(path: Location, file: IO[bytes], on_problem: OnProblem, limit: int) -> Iterator[tuple[int, str]]:
    if path.suffix.lower() == ".gz":
        on_cut = partial(on_problem, str(path), "cannot be read to its end: the gzip stream is cut off")
        file = io.BufferedReader(_UpToTheCut(gzip.GzipFile(fileobj=file), on_cut), 2**16)
    elif path.suffix.lower() == ".zst":
        file = io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"), 2**16)
    for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
        if len(line) > limit:
            on_problem(f"{path}:{number}", f"the record is over {limit >> 20} MiB")
            return
        # Unlike `bytes.decode`, this holds back a last character that was cut in two.
        yield number, codecs.utf_8_decode(line.removeprefix(codecs.BOM_UTF8))[0]


def _parquet_rows(path: Location, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=16)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield f"{path}: row {number}", _without_nulls(row)


def _without_nulls(value: Any) -> Any:
    """A Parquet struct has the fields of every row; those that this row lacked read as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
