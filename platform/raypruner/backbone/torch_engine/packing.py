"""One forward pass over many segments: where each lies, and what each may see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raypruner.backbone.torch_engine.hardware import upload
from raypruner.backbone.tree import Segment


@dataclass(frozen=True)
class Wave:
    """Adjacent segments whose parents are all done, so that a recurrent layer can run them at once."""

    rows: slice
    segments: Sequence[Segment]


class Packing:
    """The segments of a pass laid end to end, parents first.

    `past` is the path that earlier passes computed, and `carry` the path that the next pass starts
    from. Each layer takes its state for `past` out of `states`, and puts in its state for `carry`.
    """

    def __init__(
        self, segments: Sequence[Segment], carry: Sequence[Segment], states: dict[int, Any], device: torch.device
    ) -> None:
        self.past, self.carry, self.states, self.device = segments[0].ancestors(), carry, states, device
        self._depth: dict[Segment | None, int] = {}
        for segment in segments:
            self._depth[segment] = self._depth.get(segment.parent, 0) + 1
        self.segments = sorted(segments, key=self._depth.__getitem__)
        self.bounds = [0, *accumulate(len(segment.tokens) for segment in self.segments)]
        self.rows = {segment: slice(*self.bounds[i : i + 2]) for i, segment in enumerate(self.segments)}
        self.shared: dict[Any, Any] = {}
        """Indices that the first layer of a kind works out for the others."""

    def tensor(self, values: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        return upload(torch.as_tensor(values, dtype=dtype), self.device)

    def token_ids(self) -> Tensor:
        return self.tensor(np.concatenate([segment.tokens for segment in self.segments]))[None]

    def positions(self) -> Tensor:
        return self.tensor(np.concatenate([np.arange(segment.start, segment.stop) for segment in self.segments]))[None]

    @cached_property
    def paths(self) -> dict[Segment | None, np.ndarray]:
        """For each segment, the rows of all tokens up to its end. Rows count the past's tokens first."""
        past_rows = np.arange(self.past[-1].stop if self.past else 0, dtype=np.int32)
        paths: dict[Segment | None, np.ndarray] = {None: past_rows[:0]}
        paths.update({segment: past_rows[: segment.stop] for segment in self.past})
        for segment, rows in self.rows.items():
            own = np.arange(rows.start, rows.stop, dtype=np.int32) + len(past_rows)
            paths[segment] = np.concatenate([paths[segment.parent], own])
        return paths

    @cached_property
    def waves(self) -> list[Wave]:
        groups = [list(group) for _, group in groupby(self.segments, key=self._depth.__getitem__)]
        return [Wave(slice(self.rows[group[0]].start, self.rows[group[-1]].stop), group) for group in groups]
