"""Backbone and head together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.prefill import FeatureSource
from raypruner.heads.cues.table import cue_table
from raypruner.heads.line_head import LineHead, Lines, line_means
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading, Scorer
from raypruner.heads.token_head import length_bucket
from raypruner.heads.vote import line_scores
from raypruner.logs.step import Step
from raypruner.text.lines import split_lines

# Bounds the head's activations on a very long output.
_HEAD_TOKENS = 8192


class HeadScorer(Scorer):
    def __init__(self, saved: SavedHead, backbone: FeatureSource) -> None:
        """`saved` has been through `SavedHead.with_verified_backbone`, and `backbone` is the one that it names."""
        self.prompts, self.backbone = PromptBuilder.load(saved.backbone, saved.context), backbone
        self.head, self._calibration = saved.module().to(backbone.device), saved.calibration
        self.threshold, self.recall = saved.config.threshold, saved.config.recall

    def read(self, steps: Sequence[Step], deadline: float | None = None) -> list[Reading]:
        prompts = [self.prompts.build(step) for step in steps]
        readings = {
            index: self.read_hidden(steps[index].output, hidden, torch.from_numpy(prompts[index].token_lines))
            for index, hidden in self.backbone.features(prompts, deadline)
        }
        return [readings[index] for index in range(len(steps))]

    def read_hidden(self, output: str, hidden: Tensor, token_lines: Tensor) -> Reading:
        """From the hidden states of the output's tokens, and the line of each."""
        count = len(split_lines(output))
        if isinstance(self.head, LineHead):
            projected = self.head.project(line_means(hidden, token_lines, count))
            return _finite(projected).transpose(0, 1).flatten(1).half().numpy()
        bucket = torch.tensor([length_bucket(count)], device=hidden.device)
        logits = torch.cat([self.head(part, bucket.expand(len(part))) for part in hidden.split(_HEAD_TOKENS)])
        return line_scores(_finite(logits).sigmoid(), token_lines, count).numpy()

    def score(self, step: Step, reading: Reading) -> list[float]:
        if not isinstance(self.head, LineHead):
            return reading.tolist()
        arrays = reading.astype(np.float32), *cue_table(step), np.array([len(reading)])
        projected, *lines = (torch.from_numpy(array).to(self.backbone.device) for array in arrays)
        members = projected.unflatten(1, (self.head.config.folds, -1)).transpose(0, 1)
        return self.head.scores(self.head(members, Lines(*lines)).mean(0), lines[0]).tolist()

    def threshold_for(self, recall: float, with_reply: bool = False, in_code: bool = False) -> float:
        if self._calibration is None:
            return super().threshold_for(recall)
        return self._calibration.threshold_for(recall, with_reply, in_code)

    def count_tokens(self, text: str) -> int:
        return self.prompts.tokens.count(text)


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise FloatingPointError("the backbone gave non-finite features")
    return values.cpu()
