"""The baselines that need no model."""

import numpy as np

from raypruner.backbone.engine import ShouldStop
from raypruner.baselines.base import LineScorer
from raypruner.baselines.settings import Truncation
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step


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
