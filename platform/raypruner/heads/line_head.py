"""Our head: it scores whole lines, from their mean hidden state, their cues and the output's structure."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, layer_norm

from raypruner.heads.cues.table import WIDTH as CUE_WIDTH
from raypruner.heads.token_head import HeadConfig

_NEIGHBOURS = 9
_TOKENS_AT_ONCE = 8192
# In characters. Keeping a line costs its text and, as it may split a gap, about one more marker.
_MARKER, _USUAL_COST = 30, 75
# Past this a line's length counts no further, or no long line could ever stay.
_LONGEST = 300


def line_means(hidden: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
    """Zero for a line in which no token starts."""
    sums, lines = hidden.new_zeros(line_count, hidden.shape[1], dtype=torch.float32), token_lines.to(hidden.device)
    for part, owners in zip(hidden.split(_TOKENS_AT_ONCE), lines.split(_TOKENS_AT_ONCE), strict=True):
        sums.index_add_(0, owners, part.float())
    return (sums / torch.bincount(lines, minlength=line_count).clamp(min=1)[:, None]).to(hidden.dtype)


@dataclass(frozen=True)
class Lines:
    """Of one or more outputs, end to end."""

    cues: Tensor
    links: Tensor
    """See `Layout.links`."""
    lengths: Tensor


def line_chars(cues: Tensor) -> Tensor:
    """Undoes the first of `shape_cues`."""
    return (4 * cues[:, 0].float()).expm1()


class _Linear(nn.Module):
    """One for each member of the ensemble."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values.expand(len(self.bias), -1, -1), self.weight).float()


class _Structure:
    """Who each line's neighbours are."""

    def __init__(self, lines: Lines) -> None:
        self._rows = torch.arange(len(lines.cues), device=lines.cues.device)
        self._parent, self._block, self._paragraph = (self._rows[:, None] - lines.links).unbind(1)
        ends = lines.lengths.cumsum(0)
        self._first, self._last = (
            bound.repeat_interleave(lines.lengths, output_size=len(self._rows))
            for bound in (ends - lines.lengths, ends - 1)
        )

    def around(self, values: Tensor, distance: int) -> Tensor:
        """Each line beside those at a distance, its parent and its block's first, and the means of what holds it."""
        above, below = (self._rows - distance).maximum(self._first), (self._rows + distance).minimum(self._last)
        single = (values.index_select(1, rows) for rows in (above, below, self._parent, self._block))
        groups = self._block, self._paragraph, self._first
        means = (self._mean(values, group).index_select(1, group) for group in groups)
        return torch.cat([values, *single, *means, self._mean(values, self._parent)], dim=2)

    def _mean(self, values: Tensor, group: Tensor) -> Tensor:
        sizes = torch.bincount(group, minlength=len(group)).clamp(min=1)[:, None]
        return torch.zeros_like(values).index_add(1, group, values) / sizes


class LineHead(nn.Module):
    """An ensemble with a member for each fold of the training data, which that member never learns from."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, config: HeadConfig) -> None:
        super().__init__()
        self.config, members, size = config, config.folds, config.size
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.projection = _Linear(members, width, config.projection)
        self.entry = _Linear(members, config.projection + CUE_WIDTH, size)
        self.gather = nn.ModuleList(_Linear(members, _NEIGHBOURS * size, size) for _ in range(config.rounds))
        self.update = nn.ModuleList(_Linear(members, size, size) for _ in range(config.rounds))
        self.exit = _Linear(members, size, 1)

    def standardize_on(self, means: Tensor) -> None:
        """A few of a backbone's channels are far larger than the rest."""
        normed = layer_norm(means.float(), means.shape[1:])
        self.centre.copy_(normed.mean(0))
        self.scale.copy_(1 / (normed.std(0, correction=0) + 1e-3))

    def project(self, means: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[members, lines, projection]: all that is needed of the backbone. Training gives the outputs' lengths."""
        standard = (layer_norm(means.float(), means.shape[1:]) - self.centre) * self.scale
        if self.training and lengths is not None:
            # The same channels for a whole output: its lines are too alike for anything less to have an effect.
            kept = self._drop(standard.new_ones(len(lengths), standard.shape[1]))
            standard = standard * kept.repeat_interleave(lengths, dim=0, output_size=len(standard))
        return self.projection(standard)

    def forward(self, projected: Tensor, lines: Lines) -> Tensor:
        """Logits [members, lines]."""
        structure, cues = _Structure(lines), lines.cues.float().expand(len(projected), -1, -1)
        state = gelu(self.entry(torch.cat([self._drop(projected), cues], dim=2)))
        for round_, (gather, update) in enumerate(zip(self.gather, self.update, strict=True)):
            around = structure.around(layer_norm(state, state.shape[2:]), 3**round_)
            state = state + update(self._drop(gelu(gather(around))))
        return self.exit(state).squeeze(2)

    def scores(self, logits: Tensor, cues: Tensor) -> Tensor:
        """The odds that a line is needed, over what it costs to keep. For a line of the usual length, its chance."""
        cost = (line_chars(cues).clamp(max=_LONGEST) + _MARKER) / _USUAL_COST
        return (logits - cost.log() * self.config.weigh_length).sigmoid()

    def _drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.config.dropout, self.training)
