"""LongCodeZip's ranking of functions: by how much each lowers the perplexity of the question."""

import numpy as np

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.baselines.base import LineScorer, question, rank_by_share
from raypruner.baselines.models import LanguageModel
from raypruner.baselines.settings import LongCodeZip
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.text.layout import Layout

# Logs and listings have no functions to split at.
_LONGEST_CHUNK = 40


class Baseline(LineScorer):
    def __init__(self, settings: LongCodeZip) -> None:
        self._model, self.threshold = LanguageModel("longcodezip", settings.model), 1 - settings.rate

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        starts = np.flatnonzero((np.arange(len(lines)) - Layout.of(step.output).blocks) % _LONGEST_CHUNK == 0)
        counts = np.diff(starts, append=len(lines))
        query = self._model.encode(f"\n\n{question(step)}")[0][: self._model.window // 2]
        surprisals, sizes = [], []
        for start, count in zip(starts, counts, strict=True):
            raise_if(should_stop)
            chunk = self._model.encode("".join(lines[start : start + count]))[0]
            surprisals.append(self._model.surprisal(chunk[: self._model.window - len(query)], query).mean().item())
            sizes.append(len(chunk))
        ranks = rank_by_share(-np.array(surprisals), np.array(sizes))
        ranks[ranks.argmax()] = 1  # the best chunk stays even if it is over the budget alone
        return ranks.repeat(counts)
