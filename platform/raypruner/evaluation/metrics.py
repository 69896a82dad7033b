"""Line-level measures, pooled over all lines."""

import numpy as np


def line_metrics(scores: np.ndarray, labels: np.ndarray, threshold: float) -> dict[str, float]:
    """Precision, recall and F1 of keeping lines above the threshold, and AUC where both classes occur."""
    kept, needed = scores > threshold, labels.astype(bool)
    hits = int((kept & needed).sum())
    metrics = {
        "precision": hits / max(int(kept.sum()), 1),
        "recall": hits / max(int(needed.sum()), 1),
        "f1": 2 * hits / max(int(kept.sum() + needed.sum()), 1),
    }
    if needed.any() and not needed.all():
        others = np.sort(scores[~needed])
        # For each needed line, the share of other lines that score lower; a tie counts half.
        beaten = np.searchsorted(others, scores[needed], "left") + np.searchsorted(others, scores[needed], "right")
        metrics["auc"] = float(beaten.mean() / 2 / len(others))
    return metrics
