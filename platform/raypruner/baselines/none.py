"""No pruning."""

import numpy as np

from raypruner.backbone.engine import ShouldStop
from raypruner.baselines.base import LineScorer
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step


class Baseline(LineScorer):
    def __init__(self, _: None) -> None:
        self.threshold = 0.0

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        return np.ones(len(lines))
