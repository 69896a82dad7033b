"""The interface behind which a head and the baselines stand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from raypruner.logs.step import Step
from raypruner.support.errors import UserError

Reading = np.ndarray
"""What a scorer makes of an output before the agent replies: a small float array with a row for each line."""


class Scorer(ABC):
    """Scores lines from 0 to 1 in two stages, so that the slow one can run while the agent's model generates."""

    threshold = 0.5
    recall: float | None = None
    budget: float | None = None
    """If one of these is set, it is the default in place of the threshold."""

    @abstractmethod
    def read(self, steps: Sequence[Step], deadline: float | None = None) -> list[Reading]:
        """The slow stage. No output is empty. Raises TimeoutError once `time.monotonic()` is past the deadline."""

    def score(self, step: Step, reading: Reading) -> list[float]:
        """The quick stage, which may use `step.reply`. Safe beside a `read` on another thread."""
        return reading.tolist()

    def threshold_for(self, recall: float, with_reply: bool = False, in_code: bool = False) -> float:
        raise UserError("recall: this pruner has no measured recalls; give a threshold or a budget")

    def count_tokens(self, text: str) -> int:
        """An estimate, for a scorer that has no tokenizer."""
        return -(-len(text) // 4)
