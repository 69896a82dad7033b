"""Gathering the hidden states of chosen tokens over the passes in which vLLM's scheduler has them computed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from cachetools import TTLCache
from torch import Tensor

from raypruner.backbone.torch_engine.prefill import FEATURE_DTYPE

# The name, among a request's `extra_args`, of its wanted stretches of tokens: a list of (key, start, stop).
WANTED = "raypruner_wanted"
# States are fetched after the next pass. Those of a caller that left in between must not stay on the device.
_UNCLAIMED_S = 120


@dataclass
class _Capture:
    key: str
    next_position: int
    stop: int
    parts: list[Tensor] = field(default_factory=list)


class Captures:
    """A stretch is had only if the request itself computed every token of it, in order.

    So a hit of the prefix cache within it leaves it missing, and tokens that are computed again after a
    preemption count once.
    """

    def __init__(self) -> None:
        self.open: dict[str, list[_Capture]] = {}
        """The unfinished captures of each request."""
        self.finished: TTLCache[str, list[Tensor]] = TTLCache(math.inf, _UNCLAIMED_S)

    def begin(self, request: str, wanted: Iterable[tuple[str, int, int]]) -> None:
        if captures := [_Capture(*stretch) for stretch in wanted]:
            self.open[request] = captures

    def add(self, request: str, position: int, states: Tensor) -> None:
        """Take what is wanted of the states that a pass computed from `position` on. They may be overwritten after."""
        for capture in self.open[request]:
            if position <= capture.next_position < position + len(states):
                rows = states[capture.next_position - position : capture.stop - position]
                capture.parts.append(rows.to(FEATURE_DTYPE, copy=True))
                capture.next_position += len(rows)
                if capture.next_position == capture.stop:
                    self.finished[capture.key] = capture.parts
        if unfinished := [capture for capture in self.open.pop(request) if capture.next_position < capture.stop]:
            self.open[request] = unfinished

    def end(self, request: str) -> None:
        self.open.pop(request, None)
        self.finished.expire()

    def take(self, keys: Sequence[str]) -> Tensor | None:
        """Hand over these stretches end to end, or None if any is missing."""
        found = [self.finished.pop(key, []) for key in keys]
        return torch.cat([part for parts in found for part in parts]) if all(found) else None
