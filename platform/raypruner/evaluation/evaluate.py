"""`raypruner eval`: heads and baselines on the same outputs, by labels, by later use and by a judge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import ValidationError

from raypruner.evaluation.contenders import Contender, check_baselines, load_contenders
from raypruner.evaluation.judge import Judge, JudgeSettings, Verdicts
from raypruner.evaluation.page import Examples, Shown
from raypruner.evaluation.replay import Replay, ReplaySettings
from raypruner.evaluation.whole_runs import WholeRuns
from raypruner.logs.chat import mapping
from raypruner.logs.entries import Entry, Recorded, RunsOfRecords, entries_of
from raypruner.logs.kinds import kind_of
from raypruner.logs.reading import read_logs, runs_in
from raypruner.logs.records import LabelledRecord
from raypruner.logs.run import Run
from raypruner.logs.source import find_sources
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned
from raypruner.support.console import Progress
from raypruner.support.errors import UserError, first_problem
from raypruner.support.prefetch import started
from raypruner.text.lines import split_lines

# Neighbouring outputs tend to be of one run, and share its prefix when scored together.
_OUTPUTS_AT_ONCE = 16


class EvalSettings(ReplaySettings):
    judge: JudgeSettings = JudgeSettings()

    def has_judge(self) -> bool:
        return self.judge != JudgeSettings()


@dataclass
class Scorecard:
    """A scorecard gathers the results of one pruner on each output alone."""

    contender: Contender
    with_reply: bool
    scores: list[np.ndarray] = field(default_factory=list)
    """This and the next three have an entry for each labelled output."""
    thresholds: list[float] = field(default_factory=list)
    delivered: list[np.ndarray] = field(default_factory=list)
    """The lines that stay, after the guards."""
    saved_chars: list[int] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    """The time from text to decision, for the outputs in `totals`."""
    verdicts: Verdicts = field(default_factory=Verdicts)

    def add(self, steps: Sequence[Step], labelled: Sequence[bool], judge: Judge | None) -> None:
        cases, before = [], self.contender.seconds
        for step, has_labels, reading in zip(steps, labelled, self.contender.read_and_keep(steps), strict=True):
            # Line measures cover the outputs that the guards pass through too.
            scored = self.contender.decide(step, reading, self.with_reply)
            pruned = scored if not self.contender.pruner.reason_to_skip(step) else Pruned.whole(step.output, "guards")
            self.totals.update(outputs=1, chars=len(step.output), delivered_chars=len(pruned.text))
            if has_labels:
                self.scores.append(np.array(scored.line_scores))
                self.thresholds.append(scored.threshold)
                self.delivered.append(np.isin(np.arange(len(split_lines(step.output))) + 1, pruned.kept_lines))
                self.saved_chars.append(len(step.output) - len(pruned.text))
            cases.append((step, pruned.text))
        self.seconds += self.contender.seconds - before
        if judge:
            judge.judge(cases, self.verdicts)


@dataclass
class Evaluation:
    cards: list[Scorecard]
    whole_runs: WholeRuns
    judge: Judge | None
    labels: list[np.ndarray] = field(default_factory=list)
    """This and the other lists have an entry for each labelled output."""
    line_chars: list[np.ndarray] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    examples: Examples = field(default_factory=lambda: Examples("is labelled as needed"))
    by_hindsight: bool = False
    """Some of the labels were made by hindsight."""

    def add(self, entries: Sequence[Entry]) -> None:
        for start in range(0, len(entries), _OUTPUTS_AT_ONCE):
            group = entries[start : start + _OUTPUTS_AT_ONCE]
            labels = list(map(_labels, group))
            for card in self.cards:
                card.add([entry.step for entry in group], [one is not None for one in labels], self.judge)
            for entry, its_labels in zip(group, labels, strict=True):
                if its_labels is not None:
                    self._add_labelled(entry, its_labels)

    def _add_labelled(self, entry: Entry, labels: np.ndarray) -> None:
        kept = [card.delivered[len(self.labels)].tolist() for card in self.cards]
        self.examples.offer(Shown(entry.step, kept[0], labels.tolist(), entry.step.origin, beside=kept))
        self.by_hindsight |= mapping(mapping(entry.row).get("labeller")).get("method") == "hindsight"
        self.labels.append(labels)
        self.line_chars.append(np.array([len(line) for line in split_lines(entry.step.output)], np.int32))
        self.runs.append(entry.run.id or entry.step.opening_digest())
        self.kinds.append(kind_of(entry.step))


def evaluate(
    paths: Sequence[str],
    runs: Sequence[str],
    settings: EvalSettings,
    heads: Sequence[str | None],
    baselines: Sequence[str],
    limit: int | None,
) -> Evaluation:
    """Use recall is measured on `runs`, or else on those that `paths` hold."""
    check_baselines(baselines)
    judge = Judge(settings.judge) if settings.has_judge() else None
    other_runs, logs = find_sources(runs), started(read_logs(find_sources(paths), None if limit else "scoring"))
    contenders = load_contenders(settings, heads, baselines)
    cards = [Scorecard(contender, settings.timing == "next_turn") for contender in contenders]
    found = Evaluation(cards, WholeRuns(settings, contenders, {}), judge)

    of_records, pending, count = RunsOfRecords(), list[Entry](), 0
    progress = Progress("scoring", limit or 0, "outputs")
    for item in logs:
        entries = [entry for entry in entries_of(item) if entry.step.output][: limit and limit - count]
        pending, count = pending + entries, count + len(entries)
        if isinstance(item, Run) or len(pending) >= _OUTPUTS_AT_ONCE:
            found.add(pending)
            progress.advance(len(pending))
            pending = []
        if isinstance(item, Recorded):
            of_records.add(item)
        elif not runs:
            found.whole_runs.add(Replay(item, settings))
        if count == limit:
            break
    found.add(pending)
    if not count:
        raise UserError(f"{', '.join(paths)}: every tool output is empty")

    joined, doing = list(of_records.runs()), "measuring use recall"
    for run in runs_in(other_runs, doing) if runs else Progress(doing, len(joined), "runs").over(joined):
        found.whole_runs.add(Replay(run, settings))
    return found


def _labels(entry: Entry) -> np.ndarray | None:
    if not entry.row or entry.row.get("kept_frags") is None:
        return None
    try:
        record = LabelledRecord.model_validate(entry.row)
    except ValidationError as error:
        raise UserError(f"{entry.step.origin}: {first_problem(error)}") from None
    return np.isin(np.arange(record.total_lines or 0) + 1, record.kept_frags)
