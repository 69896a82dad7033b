"""From raw logs to labelled records: survey every step, choose, then read the chosen ones again and label them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import ValidationError

from raypruner.labelling import hindsight
from raypruner.labelling.llm_labels import Record, ask_for_labels
from raypruner.labelling.reasons import hindsight_reasons
from raypruner.labelling.selection import Candidate, candidate_of, digest_of, reason_to_leave_out, select
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.chat import mapping
from raypruner.logs.entries import Entry, entries_of, place_of
from raypruner.logs.files import RECORD_SUFFIXES, read_values, records_in
from raypruner.logs.locations import is_pipe
from raypruner.logs.records import LABELS_FORMAT_VERSION, LabelledRecord, StepRecord
from raypruner.logs.report import Report
from raypruner.logs.source import Source, SourceReader, find_sources, progress_over
from raypruner.support.console import Progress, say
from raypruner.support.errors import UserError, first_problem
from raypruner.support.prefetch import FanOut, in_process

REASONS = "reasons_for_page"
"""The key of a record that says why each line was kept. It is never written to a file."""


@dataclass(frozen=True)
class _Wanted(Source):
    digests: frozenset[bytes]


def labelled_records(
    sources: Sequence[Source],
    settings: LabelSettings,
    fan_out: FanOut = in_process,
    relabel: bool = True,
    explain: bool = False,
) -> Iterator[Record]:
    """Without `relabel`, a record that has labels is an error. With `explain`, hindsight adds `REASONS`."""
    records = chosen_records(sources, settings, fan_out, relabel, explain)
    return ask_for_labels(records, settings.llm) if settings.llm.url else records


def chosen_records(
    sources: Sequence[Source],
    settings: LabelSettings,
    fan_out: FanOut = in_process,
    relabel: bool = True,
    explain: bool = False,
) -> Iterator[Record]:
    """Choose steps, and label them by hindsight unless an LLM is to label them."""
    if pipe := next((source for source in sources if is_pipe(source.files[0])), None):
        raise UserError(f"{pipe.name}: logs are read twice, which a pipe does not allow; save them to a file")
    wanted = _choose(sources, settings, fan_out, relabel)
    doing = "reading the chosen steps" if settings.llm.url else "labelling"
    progress = Progress(doing, sum(len(source.digests) for source in wanted), "steps")
    for result in progress.over(fan_out(partial(_records, settings, explain), wanted)):
        if isinstance(result, str):
            say(f"warning: left out {result}")
        else:
            yield result


def _choose(sources: Sequence[Source], settings: LabelSettings, fan_out: FanOut, relabel: bool) -> list[_Wanted]:
    report, unique, homes = Report(), dict[bytes, Candidate](), dict[bytes, Source]()
    surveys = progress_over(sources, "choosing steps").among(fan_out(partial(_survey, settings), sources))
    for source, (candidates, part, labelled) in zip(sources, surveys, strict=True):
        if labelled and not relabel:
            raise UserError(f"{labelled}: has labels, but the first record of its file has no kept_frags")
        report += part
        for candidate in candidates:
            if candidate.digest in unique:
                report.left_out["a duplicate"] += 1
            else:
                unique[candidate.digest], homes[candidate.digest] = candidate, source
    chosen = select(list(unique.values()), settings.max_steps, settings.seed)
    report.left_out[f"not among the max_steps ({settings.max_steps:,}) most diverse"] += len(unique) - len(chosen)
    report.say()
    if not chosen:
        raise UserError("no output is left to label")
    say(f"labelling {len(chosen):,} steps with {settings.llm.model or 'hindsight'}")
    digests: dict[Source, set[bytes]] = defaultdict(set)
    for candidate in chosen:
        digests[homes[candidate.digest]].add(candidate.digest)
    return [_Wanted(source.name, source.files, frozenset(digests[source])) for source in sources if source in digests]


def _survey(settings: LabelSettings, source: Source) -> Iterator[float | tuple[list[Candidate], Report, str | None]]:
    """Yield progress, and at last the candidates, the report, and the place of a record that has labels."""
    reader, candidates, labelled = SourceReader(source), [], None
    for found in reader:
        for entry in entries_of(found):
            if entry.row and entry.row.get("kept_frags") is not None:
                labelled = labelled or entry.step.origin
            if reason := reason_to_leave_out(entry.step, settings):
                reader.report.left_out[reason] += 1
            else:
                candidates.append(candidate_of(entry))
        yield reader.newly_read()
    yield reader.newly_read()
    yield candidates, reader.report, labelled


def _records(settings: LabelSettings, explain: bool, source: _Wanted) -> Iterator[Record | str]:
    """Steps are found again by their content, since a log may have grown meanwhile."""
    missing = set(source.digests)
    for entry in SourceReader(source).entries():
        if reason_to_leave_out(entry.step, settings) or (digest := digest_of(entry.step)) not in missing:
            continue
        missing.remove(digest)
        record = {"format_version": LABELS_FORMAT_VERSION, **entry.record()}
        try:
            StepRecord.model_validate(record)
        except ValidationError as error:
            yield f"{entry.step.origin}: {first_problem(error)}"
        else:
            yield record if settings.llm.url else record | _by_hindsight(entry, settings.turns, explain)
        if not missing:
            return
    yield f"{len(missing)} steps of {source.name}, which changed while it was read"


def _by_hindsight(entry: Entry, most_turns: int, explain: bool) -> Record:
    turns = hindsight.later_turns(entry, most_turns)
    kept = hindsight.hindsight_labels(entry.step, turns)
    labeller = {"method": "hindsight", "version": hindsight.VERSION, "turns": len(turns)}
    reasons = {REASONS: hindsight_reasons(entry.step, turns, kept)} if explain else {}
    return {"kept_frags": (np.flatnonzero(kept) + 1).tolist(), "labeller": labeller, **reasons}


def labelled_steps(
    location: str, settings: LabelSettings, fan_out: FanOut = in_process
) -> Iterator[tuple[str, LabelledRecord]]:
    """Yield each step after its place. A file of labelled records is taken whole, and a fault in it is an error."""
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
    for record in labelled_records(raw, settings, fan_out, relabel=False):
        yield place_of(record), LabelledRecord.model_validate(record)


def _is_labelled(source: Source) -> bool:
    """Judge by its first record. A pipe cannot be looked into and read again."""
    if is_pipe(source.files[0]):
        return True
    if source.files[0].suffix == ".traj" or source.name.endswith(".traj.json"):  # spares parsing all of it once more
        return False
    with closing(read_values(source.files[0], lambda place, problem: None)) as values:
        first = next((value for _, value in values), None)
    return "kept_frags" in mapping(first[0] if first and isinstance(first, list) else first)
