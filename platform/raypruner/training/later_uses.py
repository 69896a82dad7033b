"""The light head's second target: the lines that an agent quotes or edits later in its run. It needs no labeller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raypruner.evaluation.uses import FirstUses
from raypruner.heads.config import HeadConfig
from raypruner.heads.network import NO_FOLD
from raypruner.logs.quotes import edited_lines, quoted_lines
from raypruner.logs.reading import read_runs
from raypruner.logs.run import Run
from raypruner.logs.step import Step
from raypruner.support.console import say
from raypruner.text.lines import split_lines
from raypruner.text.quotes import Words, quotable_lines
from raypruner.training.batches import Sample

# Outputs without labels are taken at the sizes that are worth pruning and quick to train on.
_CHARS, _LINES = range(1500, 30_000), range(6, 1000)


@dataclass(frozen=True)
class _Output:
    step: Step
    task: str
    group: str
    quoted: np.ndarray


class LaterUses:
    def __init__(self, locations: Sequence[str]) -> None:
        runs = read_runs(locations) if locations else ()
        self._outputs = {_identity(output.step): output for run in runs for output in _outputs_of(run)}

    def take(self, step: Step) -> np.ndarray | None:
        """Mark the used lines of a labelled step. If its run is not here, its reply is all that is known."""
        if output := self._outputs.pop(_identity(step), None):
            return output.quoted
        if step.reply is None:
            return None
        return _mask(step, quoted_lines(step.output, step.reply) | edited_lines(step, step.reply))

    def remaining_samples(self, labelled: Sequence[Sample], head: HeadConfig) -> list[Sample]:
        """Make samples of the outputs that were not taken. Each is held out wherever its repository or task is."""
        fold_of = {sample.group: sample.fold for sample in labelled} | {sample.task: sample.fold for sample in labelled}
        samples = []
        for output in self._outputs.values():
            # A group without labels is in no validation, so every member may learn from it.
            fold = fold_of.get(output.task, fold_of.get(output.group, head.folds))
            if fold != NO_FOLD and len(output.step.output) in _CHARS and len(output.quoted) in _LINES:
                chars = np.fromiter(map(len, split_lines(output.step.output)), np.int32)
                cues, quoted = head.head_class().cues(output.step), output.quoted
                samples.append(
                    Sample(
                        "",
                        np.zeros_like(quoted),
                        chars,
                        output.task,
                        cues,
                        fold,
                        group=output.group,
                        quoted=quoted,
                        is_labelled=False,
                    )
                )
        if samples:
            say(f"runs: {len(samples)} more outputs, without labels")
        return samples


def _identity(step: Step) -> tuple[str, str, str]:
    """Return what a labelled record has in common with the same step in its run's log."""
    return step.call.argument_text(), step.thought, step.output


def _outputs_of(run: Run) -> Iterator[_Output]:
    """A use counts for the newest output that held the line."""
    uses, used = FirstUses(run), dict[int, set[Words]]()
    for turn in range(len(run.messages)):
        for use in uses.of_turn(turn):
            used.setdefault(use.places[-1], set()).add(use.words)
    for place, step in run.outputs():
        lines = quotable_lines(step.output) if place in used else {}
        quoted = _mask(step, {line for words in used.get(place, ()) for line in lines.get(words, ())})
        task = run.instance_id or run.id
        yield _Output(step, task, run.repo or task, quoted)


def _mask(step: Step, lines: set[int]) -> np.ndarray:
    mask = np.zeros(len(split_lines(step.output)), bool)
    mask[list(lines)] = True
    return mask
