"""A kind of head with no backbone, as small as one can be: a line scores by its length."""

import numpy as np

from raypruner.backbone.config import ContextConfig
from raypruner.backbone.engine import never
from raypruner.heads.config import HeadConfig, HeadKind
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import CalibratedScorer
from raypruner.text.lines import split_lines

KIND = HeadKind("length_head:LengthHead", per_line=True)


class LengthHead(CalibratedScorer):
    @classmethod
    def check(cls, saved):
        saved.weights["half"]

    @classmethod
    def scorer(cls, saved, engine):
        scorer = cls(saved.config, saved.calibration)
        scorer.half = saved.weights["half"]
        return scorer

    def read(self, steps, should_stop=never):
        lengths = (np.array([len(line) for line in split_lines(step.output)]) for step in steps)
        return [length / (length + self.half) for length in lengths]


def save(folder, half=31.0):
    SavedHead(None, ContextConfig(), HeadConfig(kind="length"), {"half": np.array([half])}).save(folder)
    return folder
