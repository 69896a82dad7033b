"""What the baselines share, and the two that need no model."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from raypruner.backbone.engine import ShouldStop, never
from raypruner.baselines.settings import Truncation
from raypruner.heads.scorer import Reading, Scorer
from raypruner.logs.step import Step
from raypruner.logs.task import task_statement
from raypruner.text.lines import split_lines

_QUESTION_CHARS = 400


class LineScorer(Scorer):
    """Scores one output at a time."""

    def read(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[Reading]:
        # Tokenizers refuse lone surrogates.
        texts = (step.output.encode(errors="replace").decode() for step in steps)
        return [self.score_lines(step, split_lines(text), should_stop) for step, text in zip(steps, texts, strict=True)]

    @abstractmethod
    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading: ...


def question(step: Step) -> str:
    """Return the agent's focus question. Logs have none, so there its thought stands in, or else the task."""
    text = step.focus or step.thought.strip()[-_QUESTION_CHARS:] or task_statement(step)[:_QUESTION_CHARS]
    return (text or step.call.argument_text() or "?")[: 4 * _QUESTION_CHARS].encode(errors="replace").decode()


def rank_by_share(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rank each value as 1 less the share of the total size that has a higher value."""
    order = np.argsort(-values, kind="stable")
    ranks = np.empty(len(values))
    ranks[order] = 1 - (sizes[order].cumsum() - sizes[order] / 2) / sizes.sum()
    return ranks


class NoPruning(LineScorer):
    def __init__(self, _: None) -> None:
        self.threshold = 0.0

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        return np.ones(len(lines))


class Truncator(LineScorer):
    """Head-and-tail truncation, at whole lines."""

    def __init__(self, settings: Truncation) -> None:
        self._head, self._tail = settings.head_chars + 0.5, settings.tail_chars + 0.5

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        """A line that lies wholly within the head or the tail scores above one half."""
        sizes = np.array([len(line) for line in lines])
        from_start, from_end = sizes.cumsum(), sizes[::-1].cumsum()[::-1]
        return np.maximum(self._head / (self._head + from_start), self._tail / (self._tail + from_end))
