"""The paper's five losses, per sample, on tokens packed end to end."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

LossName = Literal["balanced_focal", "bce", "focal", "dice", "tversky"]


def sample_losses(name: LossName, logits: Tensor, labels: Tensor, lengths: Tensor, keep_rate: float) -> Tensor:
    """One loss per sample. Sample i owns the next `lengths[i]` tokens; `keep_rate` is the corpus's."""
    owners = torch.repeat_interleave(lengths, output_size=len(logits))

    def sums(*columns: Tensor) -> tuple[Tensor, ...]:
        stacked = torch.stack(columns, dim=1)
        return stacked.new_zeros(len(lengths), len(columns)).index_add(0, owners, stacked).unbind(1)

    keep, prune, p = labels, 1 - labels, logits.sigmoid()
    if name in ("dice", "tversky"):
        tp, fn, fp = sums(p * keep, (1 - p) * keep, p * prune)
        if name == "dice":
            return 1 - (2 * tp + 1) / (2 * tp + fn + fp + 1)
        return 1 - (tp + 1) / (tp + 0.7 * fn + 0.3 * fp + 1)

    bce = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    token = bce if name == "bce" else (keep - p) ** 2 * bce
    keep_sum, prune_sum, keeps, prunes = sums(token * keep, token * prune, keep, prune)
    if name == "bce":
        return (keep_sum + prune_sum) / lengths
    if name == "focal":
        return ((1 - keep_rate) * keep_sum + keep_rate * prune_sum) / lengths
    classes = keeps.clamp(max=1) + prunes.clamp(max=1)
    return (keep_sum / keeps.clamp(min=1) + prune_sum / prunes.clamp(min=1)) / classes
