"""The labelled lines of many outputs, end to end: their measures with intervals, and plots of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from raypruner.heads.metrics import Ranking, Threshold

_LENGTH_EDGES = (10, 20, 50, 100, 200)
LENGTHS = ("1-10", "11-20", "21-50", "51-100", "101-200", "over 200")
_DRAWS = 400
Seeds = Sequence[tuple[np.ndarray, Threshold]]
"""Line scores and the threshold, for each seed."""


@dataclass(frozen=True)
class LabelledLines:
    labels: np.ndarray
    chars: np.ndarray
    counts: np.ndarray
    """Lines in each output."""
    runs: np.ndarray
    """Each output's run, from 0."""

    @classmethod
    def join(cls, labels: Sequence[np.ndarray], chars: Sequence[np.ndarray], runs: Sequence[str]) -> Self:
        counts, numbers = np.array([len(one) for one in labels]), np.unique(runs, return_inverse=True)[1]
        return cls(np.concatenate(labels), np.concatenate(chars), counts, numbers)

    def ranking(self, scores: np.ndarray) -> Ranking:
        return Ranking(scores, self.labels, self.chars)

    def per_output(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.counts.cumsum()[:-1])

    def lengths(self) -> np.ndarray:
        """Return each output's group among LENGTHS."""
        return np.array(LENGTHS)[np.searchsorted(_LENGTH_EDGES, self.counts)]

    def weights(self, of_outputs: np.ndarray) -> np.ndarray:
        return np.repeat(of_outputs, self.counts)

    def intervals(self, seeds: Seeds) -> dict[str, tuple[float, float, float]]:
        """Return each measure's mean over the seeds' (scores, threshold), and its 95% interval."""
        exact, draws = [self.ranking(scores).measures(threshold) for scores, threshold in seeds], self.draws(seeds)
        intervals = {}
        for name, mean in _mean(exact).items():
            low, high = np.percentile([draw[name] for draw in draws if name in draw], [2.5, 97.5])
            # With few runs the draws can all fall on one side of the mean.
            intervals[name] = mean, min(float(low), mean), max(float(high), mean)
        return intervals

    def draws(self, seeds: Seeds) -> list[dict[str, float]]:
        """Return the measures of each bootstrap draw. Every call draws the same runs, so the draws can be paired.

        Each draw resamples the seeds and the runs. Not the lines: those of one run are far from independent.
        """
        rankings = [(self.ranking(scores), threshold) for scores, threshold in seeds]
        rng, draws = np.random.default_rng(0), []
        for weights in self._resampled_runs():
            chosen = [rankings[index] for index in rng.integers(len(seeds), size=len(seeds))]
            draws.append(_mean([ranking.measures(threshold, weights) for ranking, threshold in chosen]))
        return draws

    def _resampled_runs(self) -> Iterator[np.ndarray]:
        rng, count = np.random.default_rng(1), self.runs.max() + 1
        for _ in range(_DRAWS):
            yield self.weights(np.bincount(rng.integers(count, size=count), minlength=count)[self.runs])


def _mean(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}


def write_plots(folder: Path, lines: LabelledLines, pruners: Mapping[str, Seeds]) -> None:
    from matplotlib.figure import Figure  # `eval` prints its tables without it

    for name, plot in (("recall_against_cut", _recall_against_cut), ("errors_by_length", _errors_by_length)):
        plot(figure := Figure(layout="constrained"), lines, pruners)
        # Given outright, and with no $, so that a name is neither hidden nor read as mathematics.
        names = [name.replace("$", r"\$") for name in pruners]
        figure.legend(figure.axes[0].lines[: len(names)], names, loc="outside lower center", ncols=2, fontsize="small")
        figure.savefig(folder / f"{name}.png", dpi=110)


def _recall_against_cut(figure: Any, lines: LabelledLines, pruners: Mapping[str, Seeds]) -> None:
    figure.set_size_inches(9, 6.5)
    axes, recalls = figure.subplots(), np.linspace(0.5, 1, 101)
    for seeds in pruners.values():
        curves = [lines.ranking(scores).curve() for scores, _ in seeds]
        axes.plot(np.mean([cut[np.searchsorted(recall, recalls)] for recall, cut in curves], axis=0), recalls)
    axes.axhline(0.9, color="grey", linestyle=":")
    axes.set(xlabel="Characters cut", ylabel="Needed lines kept", title="Recall against cut: up and right is better")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    axes.grid(alpha=0.3)


def _errors_by_length(figure: Any, lines: LabelledLines, pruners: Mapping[str, Seeds]) -> None:
    figure.set_size_inches(11, 5.5)
    lengths = lines.weights(lines.lengths())
    groups = [group for group in LENGTHS if group in lengths]
    errors = (("Needed lines that were dropped", True), ("Other lines that were kept", False))
    for axes, (title, needed) in zip(figure.subplots(1, 2, sharey=True), errors, strict=True):
        chosen = [(lengths == group) & (lines.labels == needed) for group in groups]
        for seeds in pruners.values():
            wrong = np.mean([(scores > threshold) != needed for scores, threshold in seeds], axis=0)
            axes.plot(groups, [wrong[among].mean() if among.any() else np.nan for among in chosen], marker="o")
        axes.set(title=title, xlabel="Lines in the output", ylim=(0, 1))
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.grid(alpha=0.3)
