"""Which threshold keeps a given share of the needed lines, as measured on lines that the head did not learn from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raypruner.heads.metrics import Ranking

_RECALLS = np.arange(101) / 100
# Hindsight labels lack the needed lines that are hardest to spot, so a head misses more than it seems to.
_MISSES_PER_HINDSIGHT_MISS = 6


@dataclass(frozen=True)
class Calibration:
    """The thresholds for recalls of 1%, 2% and so on to 99%."""

    without_reply: list[float]
    with_reply: list[float]
    code_margin: float = 1
    """In views of code the thresholds are lower by this factor, as odds. The recall is that of all lines together."""

    @classmethod
    def measure(
        cls, scores: np.ndarray, labels: np.ndarray, in_code: np.ndarray, code_margin: float, by_hindsight: bool
    ) -> Self:
        """`scores` has a row without the agent's replies and, if the head uses them, a row with."""
        favoured = _times_odds(scores.astype(float), np.where(in_code, code_margin, 1))
        recalls = 1 - (1 - _RECALLS[1:-1]) / (_MISSES_PER_HINDSIGHT_MISS if by_hindsight else 1)
        # Such labels are made from the reply, so a head that sees it too is right about them for no merit.
        rows = 0, (0 if by_hindsight else -1)
        without, with_reply = (list(map(Ranking(favoured[row], labels).threshold_for, recalls)) for row in rows)
        return cls(without, with_reply, code_margin)

    def threshold_for(self, recall: float, with_reply: bool, in_code: bool) -> float:
        usual = np.interp(recall, _RECALLS, [1, *(self.with_reply if with_reply else self.without_reply), 0])
        return float(_times_odds(usual, 1 / self.code_margin if in_code else 1))


def _times_odds(chance: Any, factor: Any) -> Any:
    return chance * factor / (chance * factor + 1 - chance)
