"""Retrieval: a reranker picks the windows of lines that best answer the question."""

import numpy as np
import transformers

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.baselines import models
from raypruner.baselines.base import LineScorer, question
from raypruner.baselines.settings import Rag
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step


class Baseline(LineScorer):
    def __init__(self, settings: Rag) -> None:
        self._settings = settings
        self._tokenizer, self._model = models.load(
            "rag", settings.model, transformers.AutoModelForSequenceClassification
        )

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        """The lines of the top windows score above one half."""
        size, overlap, top = self._settings.window, self._settings.overlap, self._settings.top
        windows = [slice(start, start + size) for start in range(0, max(len(lines) - overlap, 1), size - overlap)]
        relevance = []
        for window in windows:
            raise_if(should_stop)
            pair = self._tokenizer(question(step), "".join(lines[window]), truncation=True, return_tensors="pt")
            relevance.append(self._model(**pair.to(self._model.device)).logits[0, -1].item())
        scores = np.zeros(len(lines))
        for rank, index in enumerate(np.argsort(-np.array(relevance), kind="stable")):
            scores[windows[index]] = np.maximum(scores[windows[index]], top / (top + rank + 0.5))
        return scores
