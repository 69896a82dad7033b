"""Our head: it scores whole lines, from their mean hidden state, their cues and the output's structure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, layer_norm

from raypruner.heads.config import HeadConfig
from raypruner.heads.cues.table import REPLY_WIDTH, cue_table
from raypruner.heads.cues.table import WIDTH as CUE_WIDTH
from raypruner.heads.network import NO_FOLD, TOKENS_AT_ONCE, Batch, Loss, Network
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step

_NEIGHBOURS = 9
_SAMPLES_TO_STANDARDIZE_ON = 256
_USUAL_LINES = 64
# In characters. Keeping a line costs its text and, as it may split a gap, about one more marker.
_MARKER, _USUAL_COST = 30, 75
# Past this a line's length counts no further, or no long line could ever stay.
_LONGEST = 300


def line_means(hidden: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
    """Average the hidden states of each line. A line in which no token starts gets zeros."""
    sums, lines = hidden.new_zeros(line_count, hidden.shape[1], dtype=torch.float32), token_lines.to(hidden.device)
    for part, owners in zip(hidden.split(TOKENS_AT_ONCE), lines.split(TOKENS_AT_ONCE), strict=True):
        sums.index_add_(0, owners, part.float())
    return (sums / torch.bincount(lines, minlength=line_count).clamp(min=1)[:, None]).to(hidden.dtype)


@dataclass(frozen=True)
class Lines:
    """The lines of one or more outputs, end to end."""

    cues: Tensor
    links: Tensor
    """See `Layout.links`."""
    lengths: Tensor


def line_chars(cues: Tensor) -> Tensor:
    """Recover each line's length from the first of its `shape_cues`."""
    return (4 * cues[:, 0].float()).expm1()


class MemberLinear(nn.Module):
    """A linear layer with separate weights for each member of the ensemble."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values.expand(len(self.bias), -1, -1), self.weight).float()


class _Structure:
    """The neighbours of each line in the output's structure."""

    def __init__(self, lines: Lines) -> None:
        self._rows = torch.arange(len(lines.cues), device=lines.cues.device)
        self._parent, self._block, self._paragraph = (self._rows[:, None] - lines.links).unbind(1)
        ends = lines.lengths.cumsum(0)
        self._first, self._last = (
            bound.repeat_interleave(lines.lengths, output_size=len(self._rows))
            for bound in (ends - lines.lengths, ends - 1)
        )

    def around(self, values: Tensor, distance: int) -> Tensor:
        """Join each line's values with those of nearby lines, its parent and the groups that hold it."""
        above, below = (self._rows - distance).maximum(self._first), (self._rows + distance).minimum(self._last)
        single = (values.index_select(1, rows) for rows in (above, below, self._parent, self._block))
        groups = self._block, self._paragraph, self._first
        means = (self._mean(values, group).index_select(1, group) for group in groups)
        return torch.cat([values, *single, *means, self._mean(values, self._parent)], dim=2)

    def _mean(self, values: Tensor, group: Tensor) -> Tensor:
        sizes = torch.bincount(group, minlength=len(group)).clamp(min=1)[:, None]
        return torch.zeros_like(values).index_add(1, group, values) / sizes


class LineHead(Network):
    """An ensemble with a member for each fold of the training data, which that member never learns from."""

    width_weight = "centre"
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, config: HeadConfig) -> None:
        super().__init__(width, config)
        members, size = config.folds, config.size
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.projection = MemberLinear(members, width, config.projection)
        self.entry = MemberLinear(members, config.projection + CUE_WIDTH, size)
        self.gather = nn.ModuleList(MemberLinear(members, _NEIGHBOURS * size, size) for _ in range(config.rounds))
        self.update = nn.ModuleList(MemberLinear(members, size, size) for _ in range(config.rounds))
        self.exit = MemberLinear(members, size, 1)

    cues = staticmethod(cue_table)

    @classmethod
    def untrained(cls, config: HeadConfig, features: Sequence[Callable[[], Tensor]]) -> Self:
        means = torch.cat([read() for read in features[:: -(-len(features) // _SAMPLES_TO_STANDARDIZE_ON)]])
        # A few of a backbone's channels are far larger than the rest, so each is standardized.
        head, normed = cls(means.shape[1], config), layer_norm(means.float(), means.shape[1:])
        head.centre.copy_(normed.mean(0))
        head.scale.copy_(1 / (normed.std(0, correction=0) + 1e-3))
        return head

    def project(self, means: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Reduce line means to [members, lines, projection]. Training gives the outputs' lengths, for dropout."""
        standard = (layer_norm(means.float(), means.shape[1:]) - self.centre) * self.scale
        if self.training and lengths is not None:
            # The same channels for a whole output: its lines are too alike for anything less to have an effect.
            kept = self._drop(standard.new_ones(len(lengths), standard.shape[1]))
            standard = standard * kept.repeat_interleave(lengths, dim=0, output_size=len(standard))
        return self.projection(standard)

    def forward(self, projected: Tensor, lines: Lines) -> Tensor:
        """Compute logits [members, lines]."""
        structure, cues = _Structure(lines), lines.cues.float().expand(len(projected), -1, -1)
        state = gelu(self.entry(torch.cat([self._drop(projected), cues], dim=2)))
        for round_, (gather, update) in enumerate(zip(self.gather, self.update, strict=True)):
            around = structure.around(layer_norm(state, state.shape[2:]), 3**round_)
            state = state + update(self._drop(gelu(gather(around))))
        return self.exit(state).squeeze(2)

    def scores(self, logits: Tensor, cues: Tensor) -> Tensor:
        """Divide the odds that a line is needed by what it costs to keep. A line of usual length gets its chance."""
        cost = (line_chars(cues).clamp(max=_LONGEST) + _MARKER) / _USUAL_COST
        return (logits - cost.log() * self.config.weigh_length).sigmoid()

    def read(self, hidden: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
        return self.project(line_means(hidden, token_lines, line_count)).transpose(0, 1).flatten(1).half()

    def score(self, step: Step, reading: Reading) -> list[float]:
        arrays = reading.astype(np.float32), *cue_table(step), np.array([len(reading)])
        projected, *lines = (torch.from_numpy(array).to(self.centre.device) for array in arrays)
        members = projected.unflatten(1, (self.config.folds, -1)).transpose(0, 1)
        return self.scores(self(members, Lines(*lines)).mean(0), lines[0]).tolist()

    def losses(self, batch: Batch, loss: Loss) -> Tensor:
        """Half of the samples show their reply, so that one head serves both before and after it."""
        shown = torch.rand(len(batch.lengths), device=batch.lengths.device) < 0.5
        logits = self._logits(self.project(batch.hidden, batch.lengths), batch, shown)
        members = len(logits)
        losses = loss(logits.flatten(), batch.labels.repeat(members), batch.lengths.repeat(members))
        learns = ~self._held_out(batch) if members > 1 else torch.ones_like(shown)[None]
        # Measures pool all lines, so a long output should count for more than a short one.
        weights = (batch.lengths / _USUAL_LINES).sqrt()
        return (losses.view(members, -1) * learns).sum(0) * weights

    def predict(self, batch: Batch, line_count: int, loss: Loss) -> tuple[Tensor, Tensor]:
        """Each sample is scored by the members that did not learn from it."""
        projected, chosen = self.project(batch.hidden), self._held_out(batch) | (batch.folds == NO_FOLD)
        chosen = (chosen / chosen.sum(0)).repeat_interleave(batch.lengths, 1)
        everywhere = torch.ones_like(batch.lengths, dtype=torch.bool)
        logits = torch.stack(
            [(self._logits(projected, batch, shown) * chosen).sum(0) for shown in (~everywhere, everywhere)]
        )
        assert batch.cues is not None
        return self.scores(logits, batch.cues), loss(logits[0], batch.labels, batch.lengths)

    def _held_out(self, batch: Batch) -> Tensor:
        assert batch.folds is not None
        return batch.folds == torch.arange(self.config.folds, device=batch.folds.device)[:, None]

    def _logits(self, projected: Tensor, batch: Batch, reply_shown: Tensor) -> Tensor:
        assert batch.cues is not None and batch.links is not None
        cues = batch.cues.clone()
        cues[:, -REPLY_WIDTH:] *= reply_shown.repeat_interleave(batch.lengths, output_size=len(cues))[:, None]
        return self(projected, Lines(cues, batch.links, batch.lengths))

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.config.dropout, self.training)
