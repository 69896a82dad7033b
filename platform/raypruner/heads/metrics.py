"""Line-level measures, pooled over all lines."""

from typing import Literal

import numpy as np

Measure = Literal["cut_at_90", "cut_at_95", "f1", "best_f1", "auc"]
"""Those by which heads can be ranked."""
Threshold = float | np.ndarray
"""For all lines, or for each."""
TITLES = {
    "cut_at_90": "Cut at 90% recall",
    "cut_at_95": "Cut at 95% recall",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "best_f1": "Best F1",
    "auc": "AUC",
    "next_cut_at_90": "Cut at 90%, with next message",
    "next_best_f1": "Best F1, with next message",
}


class Ranking:
    """Lines by falling score. Lines that tie are kept or dropped together."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray, chars: np.ndarray | None = None) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self._scores, self._needed, self._chars = -negated, labels.astype(bool), chars

    def measures(self, threshold: Threshold, weights: np.ndarray | None = None) -> dict[str, float]:
        """Those that the lines allow. `weights` counts each line so many times, for a bootstrap."""
        hits, false = self._running(self._needed, weights), self._running(~self._needed, weights)
        f1 = 2 * hits / np.maximum(hits + false + hits[-1], 1)
        kept = (self._scores[self._level] > threshold) * (1 if weights is None else weights)
        right, size = kept[self._needed].sum(), kept.sum()
        found = {"precision": right / max(size, 1), "recall": right / max(hits[-1], 1)}
        found["f1"] = 2 * right / max(size + hits[-1], 1)
        # A threshold for each output, as a budget or a recall gives, can beat every single one.
        found["best_f1"] = max(f1.max(), found["f1"])
        if hits[-1] and false[-1]:
            found["auc"] = np.diff(false) @ (hits[1:] + hits[:-1]) / (2 * hits[-1] * false[-1])
        if hits[-1] and self._chars is not None:
            cut = self._cut(weights)
            found |= {f"cut_at_{percent}": cut[_reaching(hits, percent / 100)] for percent in (90, 95)}
        return {name: float(value) for name, value in found.items()}

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Recall and cut at every threshold."""
        hits = self._running(self._needed, None)
        return hits / max(hits[-1], 1), self._cut(None)

    def threshold_for(self, recall: float) -> float:
        """The highest threshold, half way between two scores, that keeps this share of the needed lines."""
        at = _reaching(self._running(self._needed, None), recall)
        return float(self._scores[at - 1 : at + 1].mean(dtype=np.float64)) if 0 < at < len(self._scores) else 0.0

    def _cut(self, weights: np.ndarray | None) -> np.ndarray:
        assert self._chars is not None
        kept = self._running(self._chars, weights)
        return 1 - kept / kept[-1]

    def _running(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The sum over the lines of no score, of the top score, of the top two, and so on."""
        return np.bincount(self._level + 1, values if weights is None else values * weights).cumsum()


def line_metrics(
    scores: np.ndarray, labels: np.ndarray, threshold: float, chars: np.ndarray | None = None
) -> dict[str, float]:
    """Of keeping the lines above the threshold. The cuts need each line's length in `chars`."""
    return Ranking(scores, labels, chars).measures(threshold)


def _reaching(hits: np.ndarray, recall: float) -> int:
    return int(np.searchsorted(hits, recall * hits[-1] - 1e-9))
