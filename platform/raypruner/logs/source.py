"""Recognising what one file holds, by its structure."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import IO, Any

from pydantic import ValidationError

from raypruner.logs.chat import Item, mapping, name_or_none
from raypruner.logs.entries import Entry, Recorded, entries_of, with_call_ids
from raypruner.logs.files import read_values
from raypruner.logs.formats import atif, claude_code, codex, gemini_cli, messages, opencode, openhands, pi, swe_agent
from raypruner.logs.formats.base import EventFormat
from raypruner.logs.locations import distinct, find_files
from raypruner.logs.records import repository_of
from raypruner.logs.report import Report
from raypruner.logs.run import Run
from raypruner.support.console import Progress
from raypruner.support.errors import first_problem, summary
from raypruner.support.storage import Location, size_of

# The more particular first.
_DOCUMENTS = (
    atif.DOCUMENTS,
    openhands.DOCUMENTS,
    swe_agent.DOCUMENTS,
    opencode.DOCUMENTS,
    gemini_cli.DOCUMENTS,
    messages.DOCUMENTS,
)
_EVENTS = (codex.EVENTS, claude_code.EVENTS, openhands.EVENTS, pi.EVENTS, gemini_cli.EVENTS, messages.EVENTS)
_EVENT_FILE = re.compile(r"(.*(?:^|/)events)/[^/]+\.json")
_TASK_FILE = re.compile(r"(.+__.+?)\.traj(?:\.json)?(?:\.gz)?")
_PROBLEMS_KEPT, _MOST_UNKNOWN_ROWS = 10, 10_000


@dataclass(frozen=True)
class Source:
    """A file, or the folder in which OpenHands keeps a file for each event."""

    name: str
    files: tuple[Location, ...]

    def megabytes(self) -> float:
        return sum(map(size_of, self.files)) / 1e6


def find_sources(paths: Sequence[str]) -> list[Source]:
    found = distinct(file for path in paths for file in find_files(path))
    groups = groupby(found, lambda file: event[1] if (event := _EVENT_FILE.fullmatch(str(file))) else file)
    return [Source(str(name), tuple(files)) for name, files in groups]


def progress_over(sources: Sequence[Source], doing: str) -> Progress:
    """Advance it by `SourceReader.newly_read`. How many runs a file holds is known only at its end."""
    return Progress(doing, sum(source.megabytes() for source in sources), "MB of logs")


def _format_of(events: Sequence[tuple[str, Item]]) -> tuple[str, EventFormat] | None:
    return next(((name, form) for form in _EVENTS for _, event in events if (name := form.name_of(event))), None)


def _billed_once(run: Run) -> Run:
    """The messages that were copied from another run were billed there."""
    copied = (replace(message, usage=None) for message in run.messages[: run.inherited])
    return replace(run, messages=(*copied, *run.messages[run.inherited :]))


class SourceReader:
    """The reader goes through a source once. Its `report` is complete when the source is."""

    def __init__(self, source: Source) -> None:
        self.report, self._source = Report(files=len(source.files)), source
        self._problems: list[str] = []
        self._problem_count = 0
        self._ids: Counter[str] = Counter()
        self._file: IO[bytes] | None = None
        self._counted_megabytes = 0.0

    def newly_read(self) -> float:
        """Return the megabytes that were read since the last call."""
        file, before = self._file, self._counted_megabytes
        if file and not file.closed and file.seekable():
            self._counted_megabytes = file.tell() / 1e6
        else:
            self._counted_megabytes = self._source.megabytes()
        return self._counted_megabytes - before

    def entries(self) -> Iterator[Entry]:
        for found in self:
            yield from entries_of(found)

    def __iter__(self) -> Iterator[Run | Recorded]:
        opened = partial(setattr, self, "_file")
        values = (pair for file in self._source.files for pair in read_values(file, self._note, on_open=opened))
        yield from self._read(self._source.name, values)
        self.report.close_file(self._source.name, self._problems, self._problem_count)

    def _read(self, origin: str, values: Iterable[tuple[str, Any]], depth: int = 0) -> Iterator[Run | Recorded]:
        events: list[tuple[str, Item]] = []
        for place, value in values:
            if isinstance(value, list) and depth < 2:
                yield from self._read(place, ((f"{place}[{n}]", item) for n, item in enumerate(value)), depth + 1)
            elif mapping(value).get("tool_response") is not None and not value.get("hook_event_name"):
                yield from self._record(place, value)
            elif found := next(((name, form) for form in _DOCUMENTS if (name := form.name_of(mapping(value)))), None):
                yield from self._runs(found[0], place, partial(found[1].runs, value), value)
            else:
                events.append((place, mapping(value)))
                if len(events) == _MOST_UNKNOWN_ROWS and not _format_of(events):  # they would fill the memory
                    self._note(place, f"reading stopped after {len(events):,} rows in no known log format")
                    return
        if known := _format_of(events):
            yield from self._runs(known[0], origin, partial(known[1].runs, [event for _, event in events if event]), {})
        else:
            for place, _ in events:
                self._note(place, "not in a known log format")

    def _record(self, place: str, row: Item) -> Iterator[Recorded]:
        try:
            recorded = Recorded.parse(place, row)
        except ValidationError as error:
            self._note(place, first_problem(error))
        else:
            self.report.outputs["corpus records"] += 1
            yield recorded

    def _runs(self, name: str, place: str, read: Callable[[], Iterator[Run]], document: Item) -> Iterator[Run]:
        by_file = _TASK_FILE.fullmatch(self._source.files[0].name)
        task = name_or_none(document.get("instance_id")) or (by_file[1] if by_file else None)
        try:
            for run in read():
                repo = name_or_none(document.get("repo")) or repository_of(task) or run.repo
                run = replace(
                    _billed_once(with_call_ids(run)),
                    id=self._new_id(run, task),
                    instance_id=task,
                    repo=repo,
                    origin=place,
                )
                results = sum(message.role == "tool" for message in run.messages[run.inherited :])
                unpaired, outputs = results - sum(1 for _ in run.steps()), sum(1 for _ in run.outputs())
                self.report.left_out["no call has its id"] += unpaired
                self.report.runs[name] += 1
                self.report.outputs[name] += outputs
                yield run
        except (AttributeError, IndexError, KeyError, TypeError, RecursionError) as error:
            self._note(place, f"looks like {name}, but a field has another shape: {summary(error)}")

    def _new_id(self, run: Run, task: str | None) -> str:
        """The log's own id may be missing, or stand for a whole batch. Copies of a run get the same id."""
        start = ascii([task, *(message.text() for message in run.messages[: run.inherited + 8])])
        self._ids[name := run.id or hashlib.sha256(start.encode()).hexdigest()[:16]] += 1
        return name if self._ids[name] == 1 else f"{name}/{self._ids[name]}"

    def _note(self, place: str, problem: str) -> None:
        self._problem_count += 1
        if len(self._problems) < _PROBLEMS_KEPT:
            self._problems.append(f"{place}: {problem}")
