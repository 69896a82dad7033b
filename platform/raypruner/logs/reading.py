"""Runs and records from logs of any format."""

import json
from collections.abc import Iterator, Sequence

from raypruner.cluster.fan_out import RayUse, fan_out, uses_ray
from raypruner.logs.entries import Recorded, RunsOfRecords
from raypruner.logs.report import Report
from raypruner.logs.run import Run
from raypruner.logs.source import Source, SourceReader, find_sources


def read_runs(paths: Sequence[str]) -> Iterator[Run]:
    """The runs that hold a tool output. Says what was read, and raises if that is nothing."""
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


def step_lines(paths: Sequence[str], ray: RayUse = "auto") -> Iterator[str]:
    """A corpus record without labels for every tool output, as JSON. Says what was read."""
    report, sources = Report(), find_sources(paths)
    for result in fan_out(_step_lines, sources, uses_ray(sources, ray)):
        if isinstance(result, Report):
            report += result
        else:
            yield result
    report.say()


def _step_lines(source: Source) -> Iterator[str | Report]:
    reader = SourceReader(source)
    yield from (json.dumps(entry.record()) for entry in reader.entries())
    yield reader.report
