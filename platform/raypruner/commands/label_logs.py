"""`raypruner label`: labelled records in a file, and a page to review them."""

import gzip
import json
import random
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

from raypruner.evaluation.page import Shown, outputs_page
from raypruner.labelling.job import Record, chosen_records, labelled_records
from raypruner.labelling.llm_labels import ask_for_labels
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.entries import place_of
from raypruner.logs.source import Source, SourceReader, find_sources
from raypruner.logs.step import Step
from raypruner.support.console import say
from raypruner.support.errors import UserError, summary
from raypruner.support.prefetch import FanOut, in_process
from raypruner.support.storage import Location, locate, replacing, write_private

_STEPS_ON_PAGE = 200


def label_logs(
    paths: Sequence[str],
    settings: LabelSettings,
    out: str | None,
    page: str | None,
    dry_run: bool,
    fan_out: FanOut = in_process,
) -> None:
    if out and not out.endswith((".jsonl", ".jsonl.gz")):
        raise UserError(f"--out: {out} must end in .jsonl or .jsonl.gz")
    sources = _without_results(find_sources(paths), [locate(name) for name in (out, page) if name])
    if dry_run:
        records = chosen_records(sources, settings, fan_out)
        list(ask_for_labels(records, settings.llm, dry_run=True) if settings.llm.url else islice(records, 1))
        return
    try:
        with _writing(out) as file:
            sample, totals = _write(labelled_records(sources, settings, fan_out), file, random.Random(settings.seed))
        say(totals + (f"; train on them with: raypruner train {shlex.quote(f'data={out}')}" if out else ""))
        if page:
            shown = f"{totals}. {len(sample)} are shown."
            write_private(locate(page), outputs_page("Labels", shown, sample).encode())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write: {summary(error)}") from None


def _without_results(sources: Sequence[Source], results: Sequence[Location]) -> list[Source]:
    """An earlier run may have written into the folder of logs. Anything else there must not be overwritten."""
    targets = {path.resolve() if isinstance(path, Path) else path for path in results}
    others = []
    for source in sources:
        file = source.files[0]
        if (file.resolve() if isinstance(file, Path) else file) not in targets:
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


def _write(
    records: Iterable[Record], file: IO[bytes] | gzip.GzipFile, chance: random.Random
) -> tuple[list[Shown], str]:
    """Write the records. Return an even sample of them, and their totals in words."""
    sample: list[Shown] = []
    count = kept = lines = 0
    for record in records:
        file.write(json.dumps(record).encode() + b"\n")
        count, kept, lines = count + 1, kept + len(record["kept_frags"]), lines + record["total_lines"]
        if len(sample) < _STEPS_ON_PAGE:
            sample.append(_shown(record))
        elif (slot := chance.randrange(count)) < _STEPS_ON_PAGE:
            sample[slot] = _shown(record)
    if not count:
        raise UserError("no step got labels")
    return sample, f"labelled {count:,} steps, keeping {kept / lines:.0%} of their {lines:,} lines"


def _shown(record: Record) -> Shown:
    kept, how = set(record["kept_frags"]), record["labeller"]
    note = f"{place_of(record)}, by {how.get('model') or how['method']}."
    lines = [number in kept for number in range(1, record["total_lines"] + 1)]
    step = Step.from_dict(record)
    return Shown(replace(step, history=step.opening()), lines, note=f"{note} {record.get('reasoning') or ''}".strip())
