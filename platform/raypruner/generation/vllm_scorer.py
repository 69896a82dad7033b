"""A head that runs in vLLM's worker, so that only its readings of lines leave that."""

from collections.abc import Sequence

import numpy as np

from raypruner.backbone.engine import ShouldStop, never
from raypruner.backbone.vllm_engine.engine import Reduction, VllmEngine
from raypruner.heads.network import HeadScorer
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.text.lines import split_lines


class VllmScorer(HeadScorer):
    engine: VllmEngine

    def __init__(self, saved: SavedHead, engine: VllmEngine) -> None:
        super().__init__(saved, saved.config.head_class().load(saved), engine)
        self._name = engine.add_head(self.head)

    def reduction(self, output: str, token_lines: np.ndarray) -> Reduction:
        return Reduction(self._name, token_lines.tolist(), len(split_lines(output)))

    def read(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[Reading]:
        prompts = [self.prompts.build(step) for step in steps]
        reductions = [self.reduction(step.output, one.token_lines) for step, one in zip(steps, prompts, strict=True)]
        readings = dict(self.engine.features(prompts, should_stop, reductions))
        return [readings[index].numpy() for index in range(len(steps))]
