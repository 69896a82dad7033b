"""Runs and records from logs of any format."""

import json
from collections.abc import Iterator, Sequence

from raypruner.logs.entries import Recorded, RunsOfRecords, entries_of
from raypruner.logs.report import Report
from raypruner.logs.run import Run
from raypruner.logs.source import Source, SourceReader, find_sources, progress_over
from raypruner.support.console import Progress
from raypruner.support.prefetch import FanOut, in_process


def read_logs(sources: Sequence[Source], doing: str | None = None) -> Iterator[Run | Recorded]:
    """Yield the records, and the runs that hold a tool output. Then print what was read, or raise if that is nothing.

    With `doing`, progress is shown under that name.
    """
    report, progress = Report(), progress_over(sources if doing else (), doing or "")
    for source in sources:
        reader = SourceReader(source)
        for found in reader:
            if isinstance(found, Recorded) or any(found.steps()):
                yield found
            progress.advance(reader.newly_read())
        progress.advance(reader.newly_read())
        report += reader.report
    report.say()


def read_runs(paths: Sequence[str], doing: str | None = None) -> Iterator[Run]:
    return runs_in(find_sources(paths), doing)


def runs_in(sources: Sequence[Source], doing: str | None = None) -> Iterator[Run]:
    """Yield the runs of logs, and then those that records are joined into."""
    of_records = RunsOfRecords()
    for found in read_logs(sources, doing):
        if isinstance(found, Recorded):
            of_records.add(found)
        else:
            yield found
    joined = list(of_records.runs())
    yield from Progress(doing, len(joined), "runs").over(joined) if doing else joined


def step_lines(paths: Sequence[str], fan_out: FanOut = in_process) -> Iterator[str]:
    """Yield a JSON record without labels for every tool output, and then print what was read."""
    report, sources = Report(), find_sources(paths)
    for result in progress_over(sources, "reading").among(fan_out(_step_lines, sources)):
        if isinstance(result, Report):
            report += result
        else:
            yield result
    report.say()


def _step_lines(source: Source) -> Iterator[str | float | Report]:
    reader = SourceReader(source)
    for found in reader:
        yield from (json.dumps(entry.record()) for entry in entries_of(found))
        yield reader.newly_read()
    yield reader.newly_read()
    yield reader.report
