"""Selective Context, with lines as its units: those that surprise a language model least go."""

import numpy as np
import torch

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.baselines.base import LineScorer, rank_by_share
from raypruner.baselines.models import LanguageModel
from raypruner.baselines.settings import SelectiveContext
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.text.lines import lines_at


class Baseline(LineScorer):
    def __init__(self, settings: SelectiveContext) -> None:
        self._model, self.threshold = LanguageModel("selective_context", settings.model), 1 - settings.rate

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        tokens, starts = self._model.encode(text := "".join(lines))
        parts = []
        for start in range(0, len(tokens), self._model.window):
            raise_if(should_stop)
            parts.append(self._model.surprisal([], tokens[start : start + self._model.window]))
        owners = lines_at(text, starts)
        totals, counts = (np.bincount(owners, weights, len(lines)) for weights in (torch.cat(parts).numpy(), None))
        return rank_by_share(totals / np.maximum(counts, 1), np.ones(len(lines)))
