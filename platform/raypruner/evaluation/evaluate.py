"""`raypruner eval`: heads and baselines on the same outputs, by labels, by later use and by a judge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from pydantic import ValidationError

from raypruner.evaluation.contenders import Contender, check_baselines, load_contenders
from raypruner.evaluation.judge import Judge, JudgeSettings, Verdicts
from raypruner.evaluation.uses import count_kept, later_uses
from raypruner.logs.entries import Entry
from raypruner.logs.kinds import kind_of
from raypruner.logs.reading import read_runs
from raypruner.logs.records import LabelledRecord
from raypruner.logs.report import Report
from raypruner.logs.run import Run
from raypruner.logs.source import SourceReader, find_sources
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned
from raypruner.support.console import Ticker
from raypruner.support.errors import UserError, first_problem
from raypruner.text.lines import split_lines
from raypruner.tracking.prune_settings import PruneSettings

# Neighbouring outputs tend to be of one run, and share its prefix when scored together.
_OUTPUTS_AT_ONCE = 16
_SHOWN_OUTPUTS = 40


@dataclass
class Scorecard:
    """A scorecard gathers the results of one pruner, output by output."""

    contender: Contender
    with_reply: bool
    scores: list[np.ndarray] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    """This and `scores` have an entry for each labelled output."""
    delivered: list[np.ndarray] = field(default_factory=list)
    """The lines of each labelled output that stay, after the guards."""
    totals: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    """The time from text to decision, for the outputs in `totals`."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    _kept: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, steps: Sequence[Step], labelled: Sequence[bool], judge: Judge | None) -> None:
        cases, before = [], self.contender.seconds
        for step, has_labels, reading in zip(steps, labelled, self.contender.read(steps), strict=True):
            # Line measures cover the outputs that the guards pass through too.
            scored = self.contender.decide(step, reading, self.with_reply)
            pruned = scored if not self.contender.pruner.reason_to_skip(step) else Pruned.whole(step.output, "guards")
            self.totals.update(outputs=1, chars=len(step.output), delivered_chars=len(pruned.text))
            self._kept[_identity(step)] = np.array(pruned.kept_lines, np.int32)
            if has_labels:
                self.scores.append(np.array(scored.line_scores))
                self.thresholds.append(scored.threshold)
                self.delivered.append(np.isin(np.arange(len(split_lines(step.output))) + 1, pruned.kept_lines))
            cases.append((step, pruned.text))
        self.seconds += self.contender.seconds - before
        if judge:
            judge.judge(cases, self.verdicts)

    def add_uses(self, run: Run) -> None:
        uses = later_uses(run)
        used = {place: step for place, step in run.steps() if place in uses}
        new = [step for step in used.values() if _identity(step) not in self._kept]
        for step, reading in zip(new, self.contender.read_eligible(new), strict=True):
            self._kept[_identity(step)] = np.array(self.contender.decide(step, reading, self.with_reply).kept_lines)
        for place, step in used.items():
            self.totals.update(
                uses=len(uses[place]), uses_kept=count_kept(uses[place], self._kept[_identity(step)].tolist())
            )


def _identity(step: Step) -> int:
    return hash((step.opening_digest(), len(step.history), step.thought, step.call.argument_text(), step.output))


class EvalSettings(PruneSettings):
    judge: JudgeSettings = JudgeSettings()


@dataclass
class Evaluation:
    cards: list[Scorecard]
    labels: list[np.ndarray] = field(default_factory=list)
    """This and the other lists have an entry for each labelled output."""
    line_chars: list[np.ndarray] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    first_steps: list[Step] = field(default_factory=list)
    """Only the first few steps are kept, to be shown."""

    def add_labelled(self, entry: Entry, labels: np.ndarray) -> None:
        self.labels.append(labels)
        self.line_chars.append(np.array([len(line) for line in split_lines(entry.step.output)], np.int32))
        self.runs.append(entry.run.id or entry.step.opening_digest())
        self.kinds.append(kind_of(entry.step))
        if len(self.first_steps) < _SHOWN_OUTPUTS:
            self.first_steps.append(entry.step)


def evaluate(
    paths: Sequence[str],
    runs: Sequence[str],
    settings: EvalSettings,
    heads: Sequence[str | None],
    baselines: Sequence[str],
    with_reply: bool,
    limit: int | None,
) -> Evaluation:
    """Use recall is measured on `runs`, or else on those that `paths` hold."""
    check_baselines(baselines)
    judge = Judge(settings.judge) if settings.judge != JudgeSettings() else None
    # Before any model loads, so that a wrong path fails at once.
    find_sources(runs)
    entries = islice(_entries(paths), limit)
    group = list(islice(entries, _OUTPUTS_AT_ONCE))
    found = Evaluation([Scorecard(contender, with_reply) for contender in load_contenders(settings, heads, baselines)])
    ticker, seen_runs = Ticker(), set()
    while group:
        labels = list(map(_labels, group))
        for entry, its_labels in zip(group, labels, strict=True):
            seen_runs.add(entry.step.opening_digest())
            if its_labels is not None:
                found.add_labelled(entry, its_labels)
        for card in found.cards:
            card.add([entry.step for entry in group], [one is not None for one in labels], judge)
        ticker.say(f"scored {found.cards[0].totals['outputs']} outputs")
        group = list(islice(entries, _OUTPUTS_AT_ONCE))
    for number, run in enumerate(read_runs(runs or paths), 1):
        if runs or next(run.steps())[1].opening_digest() in seen_runs:
            for card in found.cards:
                card.add_uses(run)
            ticker.say(f"use recall: {number} runs")
    return found


def _entries(paths: Sequence[str]) -> Iterator[Entry]:
    report, readers = Report(), map(SourceReader, find_sources(paths))
    for reader in readers:
        yield from (entry for entry in reader.entries() if entry.step.output)
        report += reader.report
    report.say()


def _labels(entry: Entry) -> np.ndarray | None:
    if not entry.row or entry.row.get("kept_frags") is None:
        return None
    try:
        record = LabelledRecord.model_validate(entry.row)
    except ValidationError as error:
        raise UserError(f"{entry.step.origin}: {first_problem(error)}") from None
    return np.isin(np.arange(record.total_lines or 0) + 1, record.kept_frags)
