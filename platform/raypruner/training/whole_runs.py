"""What a light head learns from whole runs, with no labeller: the lines that the agent quotes or edits later."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from raypruner.evaluation.uses import FirstUses
from raypruner.heads.network import NO_FOLD
from raypruner.labelling.hindsight import hindsight_chances, later_turns
from raypruner.logs.entries import Entry
from raypruner.logs.locations import is_pipe
from raypruner.logs.reading import runs_in
from raypruner.logs.run import Run
from raypruner.logs.source import find_sources
from raypruner.logs.step import Step
from raypruner.support.console import counted, say
from raypruner.support.digest import digest
from raypruner.text.lines import split_lines
from raypruner.text.quotes import Words, quotable_lines
from raypruner.training.batches import Sample
from raypruner.training.corpus import BUNDLED_SAMPLE, locations_in
from raypruner.training.settings import JobSettings

# Outputs without labels are taken at the sizes that are worth pruning and quick to train on.
_CHARS, _LINES = range(1500, 30_000), range(6, 1000)
_MOST_FOR_EACH_LABELLED = 3


def identity(step: Step) -> str:
    """Return what a labelled record has in common with the same step in its run's log."""
    return digest(step.call.argument_text(), step.thought, step.output)


def with_whole_runs(
    labelled: Sequence[Sample], identities: Sequence[str], settings: JobSettings
) -> tuple[list[Sample], list[Sample]]:
    """Return the labelled samples with their `quoted` lines, and new samples for the runs' other outputs."""
    fold_of = {sample.group: sample.fold for sample in labelled} | {sample.task: sample.fold for sample in labelled}
    fold_of_step = {name: sample.fold for name, sample in zip(identities, labelled, strict=True)}
    most_others = _MOST_FOR_EACH_LABELLED * sum(sample.fold != NO_FOLD for sample in labelled)
    quoted, others = dict[str, np.ndarray](), dict[str, Sample]()
    for run, is_val in _runs(settings):
        outputs = {identity(step): Entry(run, place, step) for place, step in run.outputs() if step.reply}
        task = run.instance_id or run.id
        # A run is held out wherever its labelled steps are. If its repository has none, every member may learn from it.
        known = [fold_of_step[name] for name in outputs if name in fold_of_step]
        fold = known[0] if known else fold_of.get(task, fold_of.get(run.repo or task, settings.head.folds))
        wanted = [name for name in outputs if name in fold_of_step and name not in quoted]
        if not is_val and fold != NO_FOLD:
            new = (name for name in outputs if name not in fold_of_step and name not in others)
            wanted += [name for name in new if _has_useful_size(outputs[name].step)][: most_others - len(others)]
        used = _used_words(run) if wanted else {}
        for name in wanted:
            entry = outputs[name]
            lines = _lines_with(entry.step, used.get(entry.index, set()))
            if name in fold_of_step:
                quoted[name] = lines
            else:
                others[name] = replace(_unlabelled(entry, task, settings), fold=fold, quoted=lines)
    if others:
        say(f"runs: {counted(len(others), 'more output')}, without labels")
    completed = [replace(sample, quoted=quoted.get(name)) for sample, name in zip(labelled, identities, strict=True)]
    return completed, list(others.values())


def _runs(settings: JobSettings) -> Iterator[tuple[Run, bool]]:
    """Yield each run, and whether it is from `val`. A labelled record holds its run only up to its own step."""
    for key, setting in {"runs": settings.runs, "data": settings.data or BUNDLED_SAMPLE, "val": settings.val}.items():
        for location in locations_in(setting):
            # A pipe of labelled records has been emptied by now.
            if sources := [one for one in find_sources([location]) if key == "runs" or not is_pipe(one.files[0])]:
                yield from ((run, key == "val") for run in runs_in(sources, "reading whole runs"))


def _has_useful_size(step: Step) -> bool:
    return len(step.output) in _CHARS and len(split_lines(step.output)) in _LINES


def _used_words(run: Run) -> dict[int, set[Words]]:
    """A use counts for the newest output that held the line."""
    uses, used = FirstUses(run), defaultdict[int, set[Words]](set)
    for turn in range(len(run.messages)):
        for use in uses.of_turn(turn):
            used[use.places[-1]].add(use.words)
    return used


def _lines_with(step: Step, used: set[Words]) -> np.ndarray:
    mask, lines = np.zeros(len(split_lines(step.output)), bool), quotable_lines(step.output) if used else {}
    mask[[line for words in used for line in lines.get(words, ())]] = True
    return mask


def _unlabelled(entry: Entry, task: str, settings: JobSettings) -> Sample:
    step = entry.step
    return Sample(
        key="",
        labels=hindsight_chances(step, later_turns(entry, settings.labels.turns)),
        line_chars=np.fromiter(map(len, split_lines(step.output)), np.int32),
        task=task,
        cues=settings.head.head_class().cues(step),
        group=entry.run.repo or task,
        is_labelled=False,
    )
