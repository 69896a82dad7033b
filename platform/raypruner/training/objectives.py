"""What the loop needs of each kind of head: its loss on a batch, and its line scores."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from raypruner.features.store import FeatureStore
from raypruner.heads.cues.table import REPLY_WIDTH
from raypruner.heads.line_head import LineHead, Lines
from raypruner.heads.token_head import Head, HeadConfig
from raypruner.heads.vote import line_scores
from raypruner.training.batches import NO_FOLD, Batch, Sample
from raypruner.training.losses import LossName, sample_losses

_SAMPLES_TO_STANDARDIZE_ON = 256
_USUAL_LINES = 64


class Objective(Protocol):
    @property
    def head(self) -> nn.Module: ...

    def losses(self, batch: Batch) -> Tensor:
        """One for each sample."""

    def predict(self, batch: Batch, line_count: int) -> tuple[Tensor, Tensor]:
        """Line scores, in a row without the agent's replies and perhaps a row with them, and the losses."""


def objective(config: HeadConfig, loss: LossName, store: FeatureStore, samples: Sequence[Sample]) -> Objective:
    keep_rate = sum(int(s.labels.sum()) for s in samples) / sum(len(s.labels) for s in samples)
    if config.kind == "token":
        return TokenObjective(Head(store.read([samples[0].key])[0].hidden.shape[1], config), loss, keep_rate)
    spaced = samples[:: -(-len(samples) // _SAMPLES_TO_STANDARDIZE_ON)]
    means = torch.cat([store.read([sample.key])[0].hidden for sample in spaced])
    head = LineHead(means.shape[1], config)
    head.standardize_on(means)
    return LineObjective(head, loss, keep_rate)


class TokenObjective:
    def __init__(self, head: Head, loss: LossName, keep_rate: float) -> None:
        self.head, self._loss, self._keep_rate = head, loss, keep_rate

    def losses(self, batch: Batch) -> Tensor:
        return self._losses(self.head(batch.hidden, batch.buckets), batch)

    def predict(self, batch: Batch, line_count: int) -> tuple[Tensor, Tensor]:
        logits = self.head(batch.hidden, batch.buckets)
        return line_scores(logits.sigmoid(), batch.lines, line_count)[None], self._losses(logits, batch)

    def _losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return sample_losses(self._loss, logits, batch.labels, batch.lengths, self._keep_rate)


class LineObjective:
    def __init__(self, head: LineHead, loss: LossName, keep_rate: float) -> None:
        self.head, self._loss, self._keep_rate = head, loss, keep_rate

    def losses(self, batch: Batch) -> Tensor:
        """Half of the samples show their reply, so that one head serves both before and after it."""
        shown = torch.rand(len(batch.lengths), device=batch.lengths.device) < 0.5
        logits = self._logits(self.head.project(batch.hidden, batch.lengths), batch, shown)
        members = len(logits)
        losses = self._losses(logits.flatten(), batch.labels.repeat(members), batch.lengths.repeat(members))
        learns = ~self._held_out(batch) if members > 1 else torch.ones_like(shown)[None]
        # Measures pool all lines, so a long output should count for more than a short one.
        weights = (batch.lengths / _USUAL_LINES).sqrt()
        return (losses.view(members, -1) * learns).sum(0) * weights

    def predict(self, batch: Batch, line_count: int) -> tuple[Tensor, Tensor]:
        """Each sample is scored by the members that did not learn from it."""
        projected, chosen = self.head.project(batch.hidden), self._held_out(batch) | (batch.folds == NO_FOLD)
        chosen = (chosen / chosen.sum(0)).repeat_interleave(batch.lengths, 1)
        everywhere = torch.ones_like(batch.lengths, dtype=torch.bool)
        logits = torch.stack(
            [(self._logits(projected, batch, shown) * chosen).sum(0) for shown in (~everywhere, everywhere)]
        )
        assert batch.cues is not None
        return self.head.scores(logits, batch.cues), self._losses(logits[0], batch.labels, batch.lengths)

    def _held_out(self, batch: Batch) -> Tensor:
        assert batch.folds is not None
        return batch.folds == torch.arange(self.head.config.folds, device=batch.folds.device)[:, None]

    def _logits(self, projected: Tensor, batch: Batch, reply_shown: Tensor) -> Tensor:
        assert batch.cues is not None and batch.links is not None
        cues = batch.cues.clone()
        cues[:, -REPLY_WIDTH:] *= reply_shown.repeat_interleave(batch.lengths, output_size=len(cues))[:, None]
        return self.head(projected, Lines(cues, batch.links, batch.lengths))

    def _losses(self, logits: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
        return sample_losses(self._loss, logits, labels, lengths, self._keep_rate)
