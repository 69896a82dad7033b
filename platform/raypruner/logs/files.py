"""The JSON values in a file: JSON Lines, whole documents or Parquet rows, compressed or not.

A log that was cut off gives the runs and messages that are complete.
"""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError

from raypruner.logs.locations import find_files
from raypruner.support.compression import ZstdError, ZstdFile
from raypruner.support.errors import UserError, first_problem, summary
from raypruner.support.storage import Location

Record = TypeVar("Record", bound=BaseModel)
OnProblem = Callable[[str, str], None]
"""The callback takes a place and what is wrong there. Reading goes on unless it raises."""
Lines = Iterator[tuple[int, str]]
Values = Iterator[tuple[str, Any]]

MAX_RECORD_BYTES = 64 * 2**20
MAX_LOG_BYTES = 2**30
RECORD_SUFFIXES = (".jsonl", ".jsonl.gz", ".parquet")
RUN_KEYS = ("messages", "history", "trajectory", "steps", "events", "input")
"""The formats keep a run's list of messages under these keys."""
_OPENS_VALUE = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:[{\[]|$))')
_NEXT_TOKEN = re.compile(r"[^\s,:]|\Z")
# A captured stream may start with warnings. After this many lines without JSON, it is not a log.
_MOST_STRAY_LINES = 50
_DEEPEST_RUN = 3
_decode = json.JSONDecoder().raw_decode


def read_records(location: str, schema: type[Record]) -> Iterator[tuple[str, Record]]:
    """Yield (place, checked record) from a file, or from a folder's files in name order."""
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
    path: Location,
    on_problem: OnProblem,
    limit: int = MAX_LOG_BYTES,
    on_open: Callable[[IO[bytes]], None] = lambda file: None,
) -> Generator[tuple[str, Any], None, None]:
    """Yield (place, value). `limit` bounds the bytes of one value."""
    try:
        with path.open("rb") as file:
            on_open(file)
            if path.suffix.lower() == ".parquet":
                yield from _parquet_rows(path, file)
            else:
                yield from _json_values(str(path), _lines(path, file, on_problem, limit), on_problem, limit)
    except UnicodeDecodeError:
        on_problem(str(path), "not UTF-8 text")
    except (OSError, zlib.error, ZstdError) as error:
        on_problem(str(path), f"cannot be read: {summary(error)}")


def _refuse(place: str, problem: str) -> NoReturn:
    raise UserError(f"{place}: {problem}") from None


class _TruncatedStream(io.RawIOBase):
    """A compressed stream that was cut off ends there, so that its last piece is not lost."""

    def __init__(self, stream: io.BufferedIOBase, on_cut: Callable[[], None]) -> None:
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
    if (suffix := path.suffix.lower()) in (".gz", ".zst"):
        on_cut = partial(on_problem, str(path), "cannot be read to its end: the compressed stream is cut off")
        unpacked = gzip.GzipFile(fileobj=file) if suffix == ".gz" else ZstdFile(file)
        file = io.BufferedReader(_TruncatedStream(unpacked, on_cut), 2**16)
    for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
        if len(line) > limit:
            on_problem(f"{path}:{number}", f"the record is over {limit >> 20} MiB")
            return
        # Unlike `bytes.decode`, this holds back a last character that was cut in two.
        yield number, codecs.utf_8_decode(line.removeprefix(codecs.BOM_UTF8))[0]


def _parquet_rows(path: Location, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet  # a plain install lacks it

    try:
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=16)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"{path}: row {number}", _without_nulls(row)
    except pyarrow.ArrowException as error:
        raise OSError(str(error)) from None


def _without_nulls(value: Any) -> Any:
    """A Parquet struct has the fields of every row; those that this row lacked read as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _json_values(name: str, lines: Lines, on_problem: OnProblem, limit: int) -> Values:
    head: list[tuple[int, str]] = []
    said: list[str] = []
    for number, line in lines:
        head.append((number, line))
        if line and not line.isspace():
            said.append(line)
            if len(said) > _MOST_STRAY_LINES or any(map(_OPENS_VALUE.match, said[-2:-1])):
                break
    if not any(map(_OPENS_VALUE.match, said)):
        if said:
            on_problem(f"{name}:1", "not JSON: expected one JSON object per line, or a document")
        return
    # A line that another object follows at the margin is a line of JSON Lines, even if it is broken.
    first = said[0]
    if len(said) != 2 or not _OPENS_VALUE.match(first) or first[0] + said[1][:2] == '{{"' or _parses(first):
        yield from _line_values(name, chain(head, lines), on_problem)
    else:
        yield from _documents(name, chain(head, lines), on_problem, limit)


def _parses(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _line_values(name: str, lines: Lines, on_problem: OnProblem) -> Values:
    for number, line in lines:
        try:
            value = json.loads(line) if line and not line.isspace() else None
        except (ValueError, RecursionError) as error:
            is_cut = _OPENS_VALUE.match(line) and not line.endswith("\n")
            fault = "cut off in mid-line" if is_cut else summary(error)
            on_problem(f"{name}:{number}", f"not one JSON object per line: {fault}")
            value = _complete_part(line.strip())
        if value is not None:
            yield f"{name}:{number}", value


def _documents(name: str, lines: Lines, on_problem: OnProblem, limit: int) -> Values:
    """Parse values that span lines: one, or several in a row as `jq` prints them."""
    gathered = io.StringIO(newline="")
    for _, line in lines:
        gathered.write(line)
        if gathered.tell() > limit:
            on_problem(name, f"the document is over {limit >> 20} MiB; save it as JSON Lines")
            return
    text, end, count = gathered.getvalue(), 0, 0
    while (start := _skip(text, end)) < len(text):
        count += 1
        place = name if count == 1 else f"{name}: document {count}"
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            on_problem(place, f"cut off or damaged: {summary(error)}")
            value, end = _complete_part(text[start:]), len(text)
        if value is not None:
            yield place, value


def _complete_part(text: str) -> Any:
    """Return the runs and messages that end before the text breaks, or None. Half a message is never returned."""
    value = _up_to_break(text, 0, 0)
    return value if _holds_messages(value) else None


def _holds_messages(value: Any) -> bool:
    if isinstance(value, dict):
        return "tool_call" not in value and any(isinstance(value.get(key), list) for key in RUN_KEYS)
    return bool(value)


def _up_to_break(text: str, start: int, depth: int) -> Any:
    if depth > _DEEPEST_RUN or text[start : start + 1] not in ("{", "["):
        return None
    is_object, items, end = text[start] == "{", [], start + 1
    try:
        while True:
            item, end = _decode(text, _skip(text, end))
            items.append(item)
    except (ValueError, RecursionError):
        last = _up_to_break(text, _skip(text, end), depth + 1)
    if is_object:  # its keys and values alternate
        pairs = zip(items[::2], [*items[1::2], last], strict=False)
        return {key: value for key, value in pairs if isinstance(key, str)}
    return [*items, last] if _holds_messages(last) else items


def _skip(text: str, start: int) -> int:
    token = _NEXT_TOKEN.search(text, start)
    return token.start() if token else len(text)
