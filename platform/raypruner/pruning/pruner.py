"""Backbone and head together: the one path from a step to its pruned text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from raypruner.backbone.loading import load_model
from raypruner.backbone.prefill import Backbone, FeatureSource
from raypruner.backbone.prompts import PromptBuilder
from raypruner.hardware import default_device
from raypruner.logs.step import Step
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.guards import GuardConfig, reason_to_skip
from raypruner.pruning.head import length_bucket
from raypruner.pruning.lines import split_lines
from raypruner.pruning.markers import render
from raypruner.pruning.saved_head import SavedHead
from raypruner.pruning.vote import line_scores

# Bounds the head's activations on a very long output.
_HEAD_TOKENS = 8192


@dataclass(frozen=True)
class Pruned:
    text: str
    kept_lines: list[int]
    """From 1."""
    line_scores: list[float]
    skipped: str | None = None

    @classmethod
    def whole(cls, text: str, reason: str) -> Self:
        count = len(split_lines(text))
        return cls(text, list(range(1, count + 1)), [1.0] * count, reason)


class Pruner:
    def __init__(self, saved: SavedHead, backbone: FeatureSource, guards: GuardConfig) -> None:
        """`saved` has been through `SavedHead.on`, and `backbone` is the one that it names."""
        self.prompts, self.backbone = PromptBuilder.load(saved.backbone, saved.context), backbone
        self.head, self.guards = saved.module().to(backbone.device), guards

    @classmethod
    def load(cls, saved: SavedHead, guards: GuardConfig | None = None) -> Self:
        """With the backbone in this process."""
        saved = saved.on()
        return cls(saved, Backbone(load_model(saved.backbone, default_device())), guards or GuardConfig())

    def score(self, steps: Sequence[Step], deadline: float | None = None) -> list[list[float]]:
        """The head's score for each line of each output. No output may be empty."""
        prompts = [self.prompts.build(step) for step in steps]
        scores: list[list[float]] = [[] for _ in steps]
        for index, hidden in self.backbone.features(prompts, deadline):
            count = len(split_lines(steps[index].output))
            bucket = torch.tensor([length_bucket(count)], device=hidden.device)
            logits = torch.cat([self.head(part, bucket.expand(len(part))) for part in hidden.split(_HEAD_TOKENS)]).cpu()
            if not logits.isfinite().all():
                raise FloatingPointError("the backbone gave non-finite features")
            scores[index] = line_scores(logits.sigmoid(), torch.from_numpy(prompts[index].token_lines), count).tolist()
        return scores

    def prune(self, step: Step, threshold: float | None = None, deadline: float | None = None) -> Pruned:
        return self.prune_all([step], [threshold], deadline)[0]

    def prune_all(
        self, steps: Sequence[Step], thresholds: Sequence[float | None], deadline: float | None = None
    ) -> list[Pruned]:
        """A threshold of None is the head's own, and 0 keeps everything. The steps share their prefixes."""
        reasons = [self.reason_to_skip(step, threshold) for step, threshold in zip(steps, thresholds, strict=True)]
        scores = iter(self.score([step for step, reason in zip(steps, reasons, strict=True) if not reason], deadline))
        return [
            Pruned.whole(step.output, reason) if reason else self._decide(step.output, next(scores), threshold)
            for step, reason, threshold in zip(steps, reasons, thresholds, strict=True)
        ]

    def reason_to_skip(self, step: Step, threshold: float | None) -> str | None:
        return reason_to_skip(step, self.guards) if self._settle(threshold) else "threshold_zero"

    def _settle(self, threshold: float | None) -> float:
        return self.head.config.threshold if threshold is None else threshold

    def _decide(self, text: str, scores: list[float], threshold: float | None) -> Pruned:
        lines = split_lines(text)
        keep = choose_lines(lines, scores, self._settle(threshold), self.guards)
        return Pruned(render(lines, keep), [number for number, kept in enumerate(keep, 1) if kept], scores)
