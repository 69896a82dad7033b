"""Runs and records from logs of any format."""

import json
from collections.abc import Iterator, Sequence

from raypruner.logs.entries import Recorded, RunsOfRecords
from raypruner.logs.report import Report
from raypruner.logs.run import Run
from raypruner.logs.source import Source, SourceReader, find_sources
from raypruner.support.prefetch import FanOut, in_process


def read_runs(paths: Sequence[str]) -> Iterator[Run]:
    """Yield the runs that hold a tool output. Then print what was read, or raise if that is nothing."""
    report, of_records = Report(), RunsOfRecords()
    for source in find_sources(paths):
        reader = SourceReader(source)
        for found in reader:
            if isinstance(found, Recorded):
                of_records.add(found)
            elif any(found.steps()):
                yield found
        report += reader.report
    report.say()
    yield from of_records.runs()


def step_lines(paths: Sequence[str], fan_out: FanOut = in_process) -> Iterator[str]:
    """Yield a JSON record without labels for every tool output, and then print what was read."""
    report, sources = Report(), find_sources(paths)
    for result in fan_out(_step_lines, sources):
        if isinstance(result, Report):
            report += result
        else:
            yield result
    report.say()


def _step_lines(source: Source) -> Iterator[str | Report]:
    reader = SourceReader(source)
    yield from (json.dumps(entry.record()) for entry in reader.entries())
    yield reader.report
