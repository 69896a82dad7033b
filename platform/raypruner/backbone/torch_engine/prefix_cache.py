"""Running a sequence from where an earlier one with the same start left off."""

import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raypruner.backbone.torch_engine.live_cache import empty_cache, stateful_layers
from raypruner.backbone.torch_engine.prefix_tree import PrefixTree

Forward = Callable[[Tensor, Any], Tensor]
"""Runs token ids after those in a transformers cache, and returns their hidden states."""


class PrefixCache:
    """One model's use of a `PrefixTree`, on one thread. The model must pass `can_continue`."""

    def __init__(self, model: Any, tree: PrefixTree, pass_tokens: int) -> None:
        self._config, self._device, self._pass_tokens = model.config, model.device, pass_tokens
        self.tree, self._id = tree, uuid.uuid4().hex
        self.reused_tokens = 0

    def run(
        self, tokens: np.ndarray, start: int, marks: Sequence[int], forward: Forward, scope: str = ""
    ) -> tuple[Any, list[Tensor]]:
        """Return the cache after all the tokens, and the hidden states from `start` on, in parts.

        `marks` are the lengths at which later sequences are likely to part from this one. Nothing is kept
        past the last. Each pass is kept once it is through, so one that fails loses nothing but itself.
        """
        cache = empty_cache(self._config, len(tokens))
        with self.tree.lock:
            done, known = self.tree.restore(cache, tokens[:start], self._id + scope)
        self.reused_tokens += done
        recurrent, worth_keeping = bool(stateful_layers(cache)), max(marks, default=0)
        # A recurrent state can be had only at the end of a pass. Where two sequences parted, a third may.
        ends = sorted({done, len(tokens), *(mark for mark in (*marks, known) if recurrent and mark > done)})
        parts = []
        for first, last in pairwise(ends):
            for piece in np.array_split(tokens[first:last], -(-(last - first) // self._pass_tokens)):
                hidden = forward(torch.as_tensor(piece, dtype=torch.int64, device=self._device)[None], cache)
                if start < done + len(piece):
                    parts.append(hidden[max(0, start - done) :])
                if done < worth_keeping:
                    self.keep(cache, tokens[: min(done + len(piece), worth_keeping)], scope)
                done += len(piece)
        return cache, parts

    def keep(self, cache: Any, tokens: np.ndarray, scope: str) -> None:
        with self.tree.lock:
            self.tree.keep(cache, tokens, self._id + scope)
