"""Running a sequence from where an earlier one left off. Their states form a tree of token ids, within a memory cap."""

import inspect
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from raypruner.backbone.torch_engine.fast_paths import is_built_in, rescales_positions
from raypruner.backbone.tree import common_length

# A test continues each of these from a copy of its state. Others may take only one token at a time from there.
RECURRENT_MODEL_TYPES = ("granitemoehybrid", "lfm2", "qwen3_next")
_ATTENTION = (DynamicLayer, DynamicSlidingWindowLayer)
_SPARE_TOKENS = 256
# Python's and torch's own memory, which matters where nodes are a few tokens long.
_OBJECT_BYTES = 512
_Rows = dict[int, tuple[Tensor, Tensor]]
Forward = Callable[[Tensor, Any], Tensor]
"""Runs token ids after those in a transformers cache, and returns their hidden states."""


class RowLayer(DynamicLayer):
    """Keys and values with room to grow, where the stock layer copies all of them at every token.

    It keeps what has left a sliding window too, so that a sequence can go on from any token.
    """

    keys: Any
    values: Any

    def __init__(self, expected_tokens: int) -> None:
        super().__init__()
        self._expected, self._buffers = expected_tokens, list[Tensor]()

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        stop = start + key_states.shape[2]
        if not self._buffers or stop > self._buffers[0].shape[2]:
            size = max(stop, self._expected) + _SPARE_TOKENS
            self._buffers = [new.new_empty(*new.shape[:2], size, new.shape[3]) for new in (key_states, value_states)]
            if start:
                self._buffers[0][:, :, :start], self._buffers[1][:, :, :start] = self.keys, self.values
        self._buffers[0][:, :, start:stop], self._buffers[1][:, :, start:stop] = key_states, value_states
        self.keys, self.values = (buffer[:, :, :stop] for buffer in self._buffers)
        self.is_initialized, self.device = True, key_states.device
        return self.keys, self.values


def empty_cache(config: Any, expected_tokens: int) -> Any:
    cache: Any = DynamicCache(config=config)
    cache.layers = [RowLayer(expected_tokens) if type(layer) in _ATTENTION else layer for layer in cache.layers]
    return cache


def stateful_layers(cache: Any) -> dict[int, Any]:
    """Return the recurrent layers, which hold only the state after the last token and so cannot be cut."""
    stateless = ("RowLayer", "DummyLayer")  # by name, since the transformers beside vLLM lacks the second
    return {index: layer for index, layer in enumerate(cache.layers) if type(layer).__name__ not in stateless}


def can_continue(model: Any) -> bool:
    """Whether a pass that goes on from a cache gives what one whole pass gives."""
    if not is_built_in(model) or rescales_positions(model.config):
        return False
    if "cache" not in inspect.signature(model.forward).parameters:
        return False
    try:
        recurrent = bool(stateful_layers(empty_cache(model.config, 0)))
    except KeyError:  # a kind of layer that only the model's own cache knows
        return False
    return not recurrent or model.config.model_type in RECURRENT_MODEL_TYPES


@dataclass(eq=False)
class _Node:
    tokens: np.ndarray
    start: int
    rows: _Rows
    """The keys and values of these tokens, by layer."""
    siblings: dict[Any, "_Node"]
    key: tuple[str, int]
    children: dict[Any, "_Node"] = field(default_factory=dict)
    snapshot: dict[int, Any] | None = None
    """The recurrent layers as they were after the last of these tokens."""

    @property
    def stop(self) -> int:
        return self.start + len(self.tokens)


class PrefixTree:
    """Sequences of different scopes share nothing. What it holds is never a view of a live cache."""

    def __init__(self, megabytes: float) -> None:
        self.max_bytes, self.held_bytes, self.lock = int(megabytes * 2**20), 0, threading.Lock()
        self._roots: dict[Any, _Node] = {}
        # Least recently used first. A node is always younger than its snapshot and its children, so leaves go first.
        self._sizes: OrderedDict[tuple[_Node, Literal["rows", "snapshot"]], int] = OrderedDict()

    def restore(self, cache: Any, tokens: np.ndarray, scope: str) -> tuple[int, int]:
        """Fill an empty cache with as much of `tokens` as can be. Returns how many that is, and how many are known."""
        path, known = self._walk(tokens, scope)
        length = known
        if stateful_layers(cache):
            while path and (path[-1].stop > known or path[-1].snapshot is None):
                path.pop()
            length = path[-1].stop if path else 0
            for index, layer in ((path[-1].snapshot or {}) if path else {}).items():
                cache.layers[index] = deepcopy(layer)
        for node in path:
            for index, pair in node.rows.items():
                cache.layers[index].update(*(tensor[:, :, : length - node.start] for tensor in pair))
        self._touch(path)
        return length, known

    def keep(self, cache: Any, tokens: np.ndarray, scope: str) -> None:
        """`cache` has run `tokens`; only if it has no recurrent layer may it have run more."""
        path, known = self._walk(tokens, scope)
        stateful = stateful_layers(cache)
        if path and known < path[-1].stop and (stateful or known < len(tokens)):
            path[-1] = self._split(path[-1], known)
        self._touch(path)
        layers = enumerate(cache.layers)
        rows = {i: (x.keys, x.values) for i, x in layers if isinstance(x, RowLayer) and x.is_initialized}
        row_bytes = _row_bytes(rows, known, len(tokens)) if known < len(tokens) else 0
        wants_snapshot = stateful and (row_bytes or path[-1].snapshot is None)
        snapshot_bytes = sum(_bytes_in(vars(layer).values()) for layer in stateful.values()) if wants_snapshot else 0
        if sum(self._sizes[node, "rows"] for node in path) + row_bytes + snapshot_bytes > self.max_bytes:
            self._make_room(0)  # for what a split adds
            return
        self._make_room(row_bytes + snapshot_bytes)
        # Both copies come first, so that running out of memory changes nothing.
        snapshot = deepcopy(stateful) if snapshot_bytes else None
        if row_bytes:
            siblings, key = path[-1].children if path else self._roots, (scope, int(tokens[known]))
            path.append(_Node(tokens[known:].copy(), known, _copy(rows, known, len(tokens)), siblings, key))
            siblings[key] = path[-1]
            self._charge(path[-1], "rows", row_bytes)
        if snapshot:
            path[-1].snapshot = snapshot
            self._charge(path[-1], "snapshot", snapshot_bytes)
        self._touch(path)

    def _walk(self, tokens: np.ndarray, scope: str) -> tuple[list[_Node], int]:
        path: list[_Node] = []
        children, known = self._roots, 0
        while known < len(tokens) and (node := children.get((scope, int(tokens[known])))):
            path.append(node)
            known += common_length(node.tokens, tokens[known:])
            if known < node.stop:
                break
            children = node.children
        return path, known

    def _split(self, node: _Node, position: int) -> _Node:
        """Returns a new parent for the node, which takes its tokens before `position`."""
        cut, length = position - node.start, len(node.tokens)
        first, rest = _copy(node.rows, 0, cut), _copy(node.rows, cut, length)
        parent = _Node(node.tokens[:cut].copy(), node.start, first, node.siblings, node.key)
        node.siblings[node.key] = parent
        node.tokens, node.start, node.rows = node.tokens[cut:].copy(), position, rest
        node.siblings, node.key = parent.children, (node.key[0], int(node.tokens[0]))
        parent.children[node.key] = node
        self._charge(node, "rows", _row_bytes(rest, 0, length - cut))
        self._charge(parent, "rows", _row_bytes(first, 0, cut))
        return parent

    def _charge(self, node: _Node, part: Literal["rows", "snapshot"], size: int) -> None:
        self.held_bytes += size - self._sizes.get((node, part), 0)
        self._sizes[node, part] = size

    def _touch(self, path: list[_Node]) -> None:
        """Of the snapshots only the last is in use: those of a run's early turns grow old while the run goes on."""
        if path and path[-1].snapshot:
            self._sizes.move_to_end((path[-1], "snapshot"))
        for node in reversed(path):
            self._sizes.move_to_end((node, "rows"))

    def _make_room(self, size: int) -> None:
        while self.held_bytes + size > self.max_bytes:
            (node, part), freed = self._sizes.popitem(last=False)
            self.held_bytes -= freed
            if part == "rows":
                del node.siblings[node.key]
            else:
                node.snapshot = None


def _copy(rows: _Rows, start: int, stop: int) -> _Rows:
    return {i: (k[:, :, start:stop].clone(), v[:, :, start:stop].clone()) for i, (k, v) in rows.items()}


def _row_bytes(rows: _Rows, start: int, stop: int) -> int:
    tensors = [tensor[:, :, start:stop] for pair in rows.values() for tensor in pair]
    return _OBJECT_BYTES + 4 * (stop - start) + _bytes_in(tensors)


def _bytes_in(values: Iterable[Any]) -> int:
    return sum(
        _bytes_in(value.values()) if isinstance(value, dict) else value.nbytes + _OBJECT_BYTES
        for value in values
        if isinstance(value, dict | Tensor)
    )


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
