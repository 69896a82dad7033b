"""Labelled steps from whatever a user names: labelled records, raw logs, or both."""

from collections.abc import Iterator
from contextlib import closing

from raypruner.labelling.job import labelled_records
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.chat import mapping
from raypruner.logs.entries import place_of
from raypruner.logs.files import RECORD_SUFFIXES, read_values, records_in
from raypruner.logs.locations import is_pipe
from raypruner.logs.records import LabelledRecord
from raypruner.logs.source import Source, SourceReader, find_sources
from raypruner.support.console import say


def labelled_steps(location: str, settings: LabelSettings) -> Iterator[tuple[str, LabelledRecord]]:
    """Each after its place. A file of labelled records is taken whole, and any fault in it is an error."""
    raw, sources = [], find_sources([location])
    for source in sources:
        if _is_labelled(source):
            yield from (pair for file in source.files for pair in records_in(file, LabelledRecord))
        else:
            raw.append(source)
    if len(raw) < len(sources) and not any(any(SourceReader(source).entries()) for source in raw):
        for source in raw:
            if source.name.lower().endswith(RECORD_SUFFIXES):  # a damaged part of the corpus, which this refuses
                yield from records_in(source.files[0], LabelledRecord)
            say(f"skipped {source.name}: holds no labelled records or tool outputs")
        return
    for record in labelled_records(raw, settings, relabel=False):
        yield place_of(record), LabelledRecord.model_validate(record)


def _is_labelled(source: Source) -> bool:
    """By its first record. A pipe cannot be looked into and read again."""
    if is_pipe(source.files[0]):
        return True
    if source.files[0].suffix == ".traj" or source.name.endswith(".traj.json"):  # spares parsing all of it once more
        return False
    with closing(read_values(source.files[0], lambda place, problem: None)) as values:
        first = next((value for _, value in values), None)
    return "kept_frags" in mapping(first[0] if first and isinstance(first, list) else first)
