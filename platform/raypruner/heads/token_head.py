"""The paper's head: a length embedding and an MLP that gives each token a keep logit."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor, nn

from raypruner.heads.config import HeadConfig
from raypruner.heads.network import TOKENS_AT_ONCE, Batch, Loss, Network
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step

LENGTH_EDGES = (2, 5, 10, 20, 50, 100, 200)


def length_bucket(line_count: int) -> int:
    """Count the edges that the line count exceeds."""
    return bisect_left(LENGTH_EDGES, line_count)


def line_scores(probabilities: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
    """Score each line by its lower median, which is above a threshold exactly when most of its tokens are.

    `token_lines` ascends from 0. A line in which no token starts, such as a blank one, takes the
    probability of the token that runs over it.
    """
    by_probability = probabilities.argsort(stable=True)
    ranked = probabilities[by_probability[token_lines[by_probability].argsort(stable=True)]]
    counts = torch.bincount(token_lines, minlength=line_count)
    starts = counts.cumsum(0) - counts
    medians = ranked[(starts + (counts - 1) // 2).clamp(min=0)]
    return torch.where(counts > 0, medians, probabilities[(starts - 1).clamp(min=0)])


@lru_cache(maxsize=4)
def _mask_table(p: float, size: int, dtype: torch.dtype) -> Tensor:
    table = torch.empty(size, dtype=dtype).bernoulli_(1 - p, generator=torch.Generator().manual_seed(0))
    return table.div_(1 - p)


class _Dropout(nn.Dropout):
    """On a CPU, the mask starts at a random place in a long random table: drawing it took a third of the time."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        count = values.numel()
        table = _mask_table(self.p, max(2**23, 2 ** (count + 2**22).bit_length()), values.dtype)
        start = int(torch.randint(len(table) - count, ()))
        return values * table[start : start + count].view(values.shape)


class Head(Network):
    width_weight = "mlp.0.weight"

    def __init__(self, width: int, config: HeadConfig) -> None:
        super().__init__(width, config)
        rows = len(LENGTH_EDGES) + 1
        self.length_embedding = nn.Parameter(torch.zeros(rows, width)) if config.length_embedding else None
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.GELU(),
            _Dropout(config.dropout),
            nn.Linear(width, width),
            nn.GELU(),
            _Dropout(config.dropout),
            nn.Linear(width, 1),
        )

    def forward(self, hidden: Tensor, buckets: Tensor) -> Tensor:
        """Compute logits [tokens] from hidden states [tokens, width] and each token's length bucket."""
        hidden = hidden.float()
        if self.length_embedding is not None:
            # A product, since a lookup's backward pass piles every token onto 8 rows.
            # In float32, since bfloat16 would round the small embedding away.
            chosen = buckets[:, None] == torch.arange(len(self.length_embedding), device=buckets.device)
            with torch.autocast(hidden.device.type, enabled=False):
                hidden = torch.addmm(hidden, chosen.float(), self.length_embedding)
        return self.mlp(hidden).squeeze(-1).float()

    @classmethod
    def untrained(cls, config: HeadConfig, features: Sequence[Callable[[], Tensor]]) -> Self:
        return cls(features[0]().shape[1], config)

    def read(self, hidden: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
        bucket = torch.tensor([length_bucket(line_count)], device=hidden.device)
        logits = torch.cat([self(part, bucket.expand(len(part))) for part in hidden.split(TOKENS_AT_ONCE)])
        return line_scores(logits.cpu().sigmoid(), token_lines, line_count)

    def score(self, step: Step, reading: Reading) -> list[float]:
        return reading.tolist()

    def losses(self, batch: Batch, loss: Loss) -> Tensor:
        return loss(self(batch.hidden, batch.buckets), batch.labels, batch.lengths)

    def predict(self, batch: Batch, line_count: int, loss: Loss) -> tuple[Tensor, Tensor]:
        logits = self(batch.hidden, batch.buckets)
        return line_scores(logits.sigmoid(), batch.lines, line_count)[None], loss(logits, batch.labels, batch.lengths)
