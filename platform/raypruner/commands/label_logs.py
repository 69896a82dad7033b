"""`raypruner label`: labelled records in a file, and a page to review them."""

import gzip
import json
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import IO

from raypruner.evaluation.page import Sample, Shown, outputs_page, page_location, write_page
from raypruner.labelling.job import REASONS, Record, chosen_records, labelled_records
from raypruner.labelling.llm_labels import ask_for_labels
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.entries import place_of
from raypruner.logs.source import Source, SourceReader, find_sources
from raypruner.logs.step import Step
from raypruner.support.console import say
from raypruner.support.errors import UserError, summary
from raypruner.support.prefetch import FanOut, in_process
from raypruner.support.storage import Location, locate, real_place, replacing, write_private

_STEPS_ON_PAGE = 200


def label_logs(
    paths: Sequence[str],
    settings: LabelSettings,
    out: str | None,
    page: str | None,
    dry_run: bool,
    fan_out: FanOut = in_process,
) -> None:
    if out and (not out.endswith((".jsonl", ".jsonl.gz")) or locate(out).is_dir()):
        raise UserError(f"--out: {out} must be a file whose name ends in .jsonl or .jsonl.gz")
    target = page_location(page) if page else None
    sources = _without_results(find_sources(paths), [locate(name) for name in (out, page) if name])
    if dry_run:
        records = chosen_records(sources, settings, fan_out)
        list(ask_for_labels(records, settings.llm, dry_run=True) if settings.llm.url else islice(records, 1))
        return
    sample = Sample(_STEPS_ON_PAGE if page else 0, settings.seed)
    try:
        with _writing(out) as file:
            totals = _write(labelled_records(sources, settings, fan_out, explain=bool(page)), file, sample)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write: {summary(error)}") from None
    say(totals + (f"; train on them with: raypruner train {shlex.quote(f'data={out}')}" if out else ""))
    if target:
        how = "Each has the model's reasoning." if settings.llm.url else "Each kept line has its strongest reason."
        part = f" This page shows {_STEPS_ON_PAGE}, drawn at random." if sample.offered > _STEPS_ON_PAGE else ""
        about = f"{totals.capitalize()}.{part} {how}"
        say(f"the page for review: {write_page(target, outputs_page('Labels', about, sample.chosen))}")


def _without_results(sources: Sequence[Source], results: Sequence[Location]) -> list[Source]:
    """An earlier run may have written into the folder of logs. Anything else there must not be overwritten."""
    targets = set(map(real_place, results))
    others = []
    for source in sources:
        if real_place(source.files[0]) not in targets:
            others.append(source)
        elif any(not (entry.row and entry.row.get("labeller")) for entry in SourceReader(source).entries()):
            raise UserError(f"{source.name}: is one of the logs, and would be overwritten")
    if not others:
        raise UserError("name the logs to label, apart from --out and --page")
    return others


@contextmanager
def _writing(out: str | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """The file appears whole or not at all."""
    if out is None:
        yield sys.stdout.buffer
        return
    target = locate(out)
    with tempfile.TemporaryDirectory() as scratch:
        local = target if isinstance(target, Path) else Path(scratch, "labels")
        with (
            replacing(local, private=True) as partial,
            partial.open("wb") as file,
            gzip.GzipFile("", "wb", 3, file, mtime=0) if out.endswith(".gz") else nullcontext(file) as packed,
        ):
            yield packed
        if local is not target:
            write_private(target, local.read_bytes())


def _write(records: Iterable[Record], file: IO[bytes] | gzip.GzipFile, sample: Sample) -> str:
    """Write the records, offer them to the sample, and return their totals in words."""
    kept = lines = 0
    for record in records:
        sample.offer(_shown(record, record.pop(REASONS, ())))
        file.write(json.dumps(record).encode() + b"\n")
        kept, lines = kept + len(record["kept_frags"]), lines + record["total_lines"]
    if not sample.offered:
        raise UserError("no step got labels")
    return f"labelled {sample.offered:,} steps, keeping {kept / lines:.0%} of their {lines:,} lines"


def _shown(record: Record, reasons: Sequence[str]) -> Shown:
    kept, how = set(record["kept_frags"]), record["labeller"]
    note = f"{place_of(record)}, by {how.get('model') or how['method']}. {record.get('reasoning') or ''}".strip()
    lines = [number in kept for number in range(1, record["total_lines"] + 1)]
    return Shown(Step.from_dict(record), lines, note=note, reasons=reasons)
