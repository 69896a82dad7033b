"""The axes of the plot of saving against recall. The page draws it as SVG, so a plain install needs no library."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from raypruner.evaluation.comparison import Comparison

_STEPS, _MOST_STEPS = (1, 2, 5, 10, 20, 50), 7


@dataclass(frozen=True)
class Axis:
    percents: range
    """The ticks, of which the first and the last are the axis's ends."""
    start: float
    stop: float
    """These are the ends in pixels."""

    @classmethod
    def covering(cls, shares: Sequence[float], start: float, stop: float) -> Self:
        low, high = round(100 * min(shares), 6), round(100 * max(shares), 6)
        wide = 100 * math.ceil((high - low) / (100 * _MOST_STEPS))
        step = next((step for step in _STEPS if high - low <= _MOST_STEPS * step), wide)
        return cls(range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step), start, stop)

    def at(self, share: float) -> float:
        """A share below the axis lies at its start."""
        first, last = self.percents[0], self.percents[-1]
        return round(self.start + max(100 * share - first, 0) / (last - first) * (self.stop - self.start), 1)


def axes_of(comparison: Comparison) -> tuple[Axis, Axis]:
    """Return the axes of recall and of saving. Both hold the place of no pruning, which saves nothing and keeps all."""
    standings, points = comparison.standings.values(), [one for curve in comparison.curves.values() for one in curve]
    recalls = [0.9, 1, *(one.recall.low for one in standings), *(recall for recall, _ in points)]
    savings = [0, 0.02, *(end for one in standings for end in one.saving), *(saving for _, saving in points)]
    # Masking can double a bill, which would squeeze the pruners that save into a strip.
    lowest = max(min(savings), -max(0.05, max(savings) / 2))
    return Axis.covering(recalls, 64, 576), Axis.covering([lowest, max(savings)], 290, 18)
