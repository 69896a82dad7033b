"""The interface that heads and baselines share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raypruner.backbone.engine import ShouldStop, never
from raypruner.heads.calibration import Calibration
from raypruner.heads.config import HeadConfig
from raypruner.logs.step import Step
from raypruner.support.errors import UserError

Reading = np.ndarray
"""What a scorer makes of an output before the agent replies: a small float array with a row for each line."""


class Assessment(NamedTuple):
    """Each list has an entry for each line. See `Pruned` for the chances."""

    scores: list[float]
    chances: list[float] | None = None
    quote_chances: list[float] | None = None


class Scorer(ABC):
    """Scores lines from 0 to 1 in two stages, so that the slow one can run while the agent's model generates."""

    threshold = 0.5
    recall: float | None = None
    budget: float | None = None
    """If one of these is set, it is the default in place of the threshold."""

    @abstractmethod
    def read(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[Reading]:
        """Run the slow stage. No output may be empty."""

    def score(self, step: Step, reading: Reading) -> list[float]:
        """Run the quick stage, which may use `step.reply`. It is safe beside a `read` on another thread."""
        return reading.tolist()

    def assess(self, step: Step, reading: Reading) -> Assessment:
        """Give the scores together with the chances, if the scorer knows any."""
        return Assessment(self.score(step, reading))

    def threshold_for(self, recall: float, with_reply: bool = False, in_code: bool = False) -> float:
        raise UserError("recall: this pruner has no measured recalls; give a threshold or a budget")

    def count_tokens(self, text: str) -> int:
        """Estimate the count. A scorer that has a tokenizer overrides this."""
        return -(-len(text) // 4)


class CalibratedScorer(Scorer):
    """A scorer whose defaults and recalls were measured when its head was trained."""

    def __init__(self, config: HeadConfig, calibration: Calibration | None) -> None:
        self.threshold, self.recall, self._calibration = config.threshold, config.recall, calibration

    def threshold_for(self, recall: float, with_reply: bool = False, in_code: bool = False) -> float:
        if self._calibration is None:
            return super().threshold_for(recall)
        return self._calibration.threshold_for(recall, with_reply, in_code)
