"""Pruners side by side, by what they save and what they keep, and the verdict on one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raypruner.support.console import counted

# Below these a bootstrap's intervals are far too narrow, and one line moves a recall by over two points.
_FEWEST_RUNS, _FEWEST_LINES = 10, 50
_ENOUGH_RECALL = 0.9
_DRAWS = 1000


class Tally(NamedTuple):
    """The outcome of one run under one pruner."""

    saved: float
    whole: float
    kept_lines: float
    needed_lines: float


class Estimate(NamedTuple):
    """A share with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%}" if self.low == self.high else f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


class Standing(NamedTuple):
    saving: Estimate
    recall: Estimate


@dataclass(frozen=True)
class Comparison:
    tallies: Mapping[str, Sequence[Tally]]
    """Each pruner has a tally for each run, in the same order. The verdict is on the first pruner."""
    saved: str
    """What the saving is a share of, such as `the bill`."""
    needed: str
    """What the recall is a share of, such as `used lines`."""
    curves: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    """A pruner may have (recall, saving) at its other thresholds."""

    @property
    def runs(self) -> int:
        return len(next(iter(self.tallies.values())))

    @property
    def needed_lines(self) -> float:
        return sum(tally.needed_lines for tally in next(iter(self.tallies.values())))

    @property
    def has_enough_data(self) -> bool:
        return self.runs >= _FEWEST_RUNS and self.needed_lines >= _FEWEST_LINES

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return {name: _standing(shares) for name, shares in self._shares.items()}

    def verdict(self) -> list[str]:
        """Return the verdict, and then the sentences that support it."""
        name, *others = self.tallies
        saving, recall = self.standings[name]
        kept = f"keeps {recall} of the {self.needed}" if self.needed_lines else f"there are no {self.needed} to keep"
        figures = f"{name} saves {saving} of {self.saved}, and {kept}."
        if not self.has_enough_data:
            return [
                "There is too little data for a verdict.",
                f"A verdict needs at least {_FEWEST_RUNS} runs and {_FEWEST_LINES} {self.needed}, and there are "
                f"{self.runs:,} and {self.needed_lines:,.0f}. On these alone, {figures}",
            ]
        if saving.low <= 0:
            verdict = "shows no clear saving" if saving.high > 0 else "saves nothing"
        elif recall.high < _ENOUGH_RECALL:
            verdict = f"saves, but drops over one in ten of the {self.needed}"
        elif recall.low < _ENOUGH_RECALL:
            verdict = f"saves, but may drop over one in ten of the {self.needed}"
        else:
            verdict = f"saves, and keeps at least nine in ten of the {self.needed}"
        beside = (self._beside(name, other) for other in others if other != "none")
        return [f"Pruning with {name} {verdict}.", f"Over {counted(self.runs, 'run')}, {figures}", *beside]

    def _beside(self, name: str, other: str) -> str:
        saving, recall = _standing(self._shares[other] - self._shares[name])
        return f"Compared with {name}, {other} saves {_difference(saving)}, and keeps {_difference(recall)}."

    @cached_property
    def _shares(self) -> dict[str, np.ndarray]:
        """Each row holds a saving and a recall: first of the runs themselves, then of each bootstrap draw of them.

        All pruners get the same draws, so their differences are paired.
        """
        weights, rng = np.ones((1 + _DRAWS * self.has_enough_data, self.runs)), np.random.default_rng(0)
        weights[1:] = rng.multinomial(self.runs, np.full(self.runs, 1 / self.runs), len(weights) - 1)
        sums = {name: weights @ np.array(tallies, float) for name, tallies in self.tallies.items()}
        return {name: one[:, ::2] / np.maximum(one[:, 1::2], 1e-12) for name, one in sums.items()}


def _standing(shares: np.ndarray) -> Standing:
    def estimate(draws: np.ndarray) -> Estimate:
        value, (low, high) = float(draws[0]), np.percentile(draws, [2.5, 97.5]).tolist()
        return Estimate(value, min(low, value), max(high, value))

    return Standing(*map(estimate, shares.T))


def _difference(estimate: Estimate) -> str:
    if estimate.low <= 0 <= estimate.high:
        return "as much, within noise"
    return f"{abs(100 * estimate.value):.1f} points {'more' if estimate.value > 0 else 'less'}"
