"""The paper's head: a length embedding and an MLP that gives each token a keep logit."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor, nn

from raypruner.support.errors import require

LENGTH_EDGES = (2, 5, 10, 20, 50, 100, 200)


@dataclass(frozen=True)
class HeadConfig:
    dropout: float = 0.4
    length_embedding: bool = True
    threshold: float = 0.5
    recall: float | None = None
    """If set, the head's default is the threshold that kept this share of the needed validation lines."""
    code_margin: float = 1
    """See `Calibration`. Agents come back to code many turns later, which labels of the next turn do not show."""
    kind: Literal["token", "line"] = "token"
    """The paper's head, or the one in line_head.py, which the remaining settings are for."""
    folds: int = 1
    size: int = 48
    projection: int = 32
    rounds: int = 2
    weigh_length: bool = True
    """See `LineHead.scores`."""

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, "dropout must be at least 0 and under 1")
        require(0 <= self.threshold <= 1, "threshold must be between 0 and 1")
        require(self.recall is None or 0 < self.recall < 1, "recall must be above 0 and under 1")
        require(self.code_margin >= 1, "code_margin must be at least 1")
        require(self.folds == 1 or self.kind == "line", "folds needs kind=line")
        for name, most in (("folds", 20), ("size", 1024), ("projection", 1024), ("rounds", 8)):
            require(1 <= getattr(self, name) <= most, f"{name} must be from 1 to {most}")


def length_bucket(line_count: int) -> int:
    """The number of edges that the line count exceeds."""
    return bisect_left(LENGTH_EDGES, line_count)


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


class Head(nn.Module):
    def __init__(self, width: int, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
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
        """Logits [tokens] from hidden states [tokens, width] and each token's length bucket."""
        hidden = hidden.float()
        if self.length_embedding is not None:
            # A product, since a lookup's backward pass piles every token onto 8 rows.
            # In float32, since bfloat16 would round the small embedding away.
            chosen = buckets[:, None] == torch.arange(len(self.length_embedding), device=buckets.device)
            with torch.autocast(hidden.device.type, enabled=False):
                hidden = torch.addmm(hidden, chosen.float(), self.length_embedding)
        return self.mlp(hidden).squeeze(-1).float()
