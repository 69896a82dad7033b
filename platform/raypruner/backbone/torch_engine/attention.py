"""A packed pass over many segments, and attention in which each sees only its own path.

Tensors are [tokens, heads, width]. In the causal kernels, the last query belongs to the last key.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from raypruner.backbone.torch_engine.cpu_attention import attend, attend_causally, extend, join
from raypruner.backbone.torch_engine.hardware import upload
from raypruner.backbone.tree import Segment

IMPLEMENTATION = "raypruner_packed"
_MASKED_BLOCK = 512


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


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    packing: Packing | None = None,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Implement transformers' attention interface. `s_aux` holds each head's attention sink.

    Without `packing`, the queries are the last tokens of one sequence, whose earlier keys come from a cache.
    """
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    layer: Any = module.layer_idx
    if packing and packing.past:
        past_key, past_value = packing.states.pop(layer)
        key, value = torch.cat([past_key, key]), torch.cat([past_value, value])
    if packing and packing.carry:
        rows = packing.tensor(packing.paths[packing.carry[-1]])
        packing.states[layer] = key[rows], value[rows]
    if not packing and sliding_window:
        key, value = (tensor[-(len(query) + sliding_window - 1) :] for tensor in (key, value))

    value_width = value.shape[-1]
    if value_width < key.shape[-1]:  # the fused kernels want equal widths
        value = pad(value, (0, key.shape[-1] - value_width))
    flash = query.is_cuda and query.dtype == torch.bfloat16 and torch.cuda.get_device_capability(query.device) >= (8, 0)
    inputs, pattern = (query, key, value), (scaling, sliding_window, s_aux)
    if flash:
        output = _all_segments_at_once(*inputs, packing, *pattern) if packing else flash_attention(*inputs, *pattern)
    elif query.is_cpu and sliding_window is None and s_aux is None:
        output = _without_masks(*inputs, packing, scaling) if packing else _after_cached_keys(*inputs, scaling)
    else:
        output = _segment_by_segment(*inputs, packing, *pattern) if packing else masked_attention(*inputs, *pattern)
    return output[None, ..., :value_width], None


def _visible_rows(packing: Packing, window: int | None) -> tuple[Tensor, list[int]]:
    """Return the key rows of every segment, end to end, and their bounds."""
    if ("keys", window) not in packing.shared:
        rows = [packing.paths[s][max(0, s.start - window + 1) if window else 0 :] for s in packing.segments]
        bounds = [0, *accumulate(map(len, rows))]
        packing.shared["keys", window] = packing.tensor(np.concatenate(rows), torch.int32), bounds
    found: tuple[Tensor, list[int]] = packing.shared["keys", window]
    return found


def _all_segments_at_once(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, scale: float, window: int | None, sinks: Tensor | None
) -> Tensor:
    rows, key_bounds = _visible_rows(packing, window)
    layout = [
        *(packing.tensor(bounds, torch.int32) for bounds in (packing.bounds, key_bounds)),
        *(int(np.diff(bounds).max()) for bounds in (packing.bounds, key_bounds)),
    ]
    return flash_attention(query, key.index_select(0, rows), value.index_select(0, rows), scale, window, sinks, layout)


def _without_masks(query: Tensor, key: Tensor, value: Tensor, packing: Packing, scale: float) -> Tensor:
    """The CPU kernel is slow with a mask or with few queries, so attend in parts that need neither, and blend.

    The parts are the prefix that the whole pass shares, and the rest of each segment's path.
    """
    shared, parts = min(segment.start for segment in packing.segments), []
    for segment, own in packing.rows.items():
        path = torch.from_numpy(packing.paths[segment][shared:])
        parts.append(attend_causally(query[own], key.index_select(0, path), value.index_select(0, path), scale))
    return extend(join(parts), query, key[:shared], value[:shared], scale)[0].to(query.dtype)


def _after_cached_keys(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    if len(query) == 1:  # the heads that share a key head stand in for queries, so its keys are read once
        grouped = query[0].unflatten(0, (key.shape[1], -1)).transpose(0, 1)
        return attend(grouped, key, value, scale)[0].transpose(0, 1).flatten(0, 1)[None]
    return attend_causally(query, key, value, scale)[0].to(query.dtype)


def _segment_by_segment(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, scale: float, window: int | None, sinks: Tensor | None
) -> Tensor:
    rows, bounds = _visible_rows(packing, window)
    outputs = []
    for own, visible in zip(packing.rows.values(), rows.tensor_split(bounds[1:-1]), strict=True):
        seen = key.index_select(0, visible), value.index_select(0, visible)
        outputs.append(masked_attention(query[own], *seen, scale, window, sinks))
    return torch.cat(outputs)


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int | None,
    sinks: Tensor | None,
    layout: Sequence[Any] | None = None,
) -> Tensor:
    """Attend on a GPU. `layout` has the bounds of several sequences of queries and keys, and the longest of each."""
    inputs = [query, key, value] if layout else [query[None], key[None], value[None]]
    output, log_sum, *_ = torch.ops.aten._flash_attention_forward(
        *inputs,
        *(layout or (None, None, len(query), len(key))),
        0.0,
        True,
        False,
        scale=scale,
        window_size_left=window - 1 if window else None,
        window_size_right=0 if window else None,
    )
    if not layout:
        output, log_sum = output[0], log_sum[0]
    if sinks is not None:
        output = (output * torch.sigmoid(log_sum.T - sinks)[..., None]).to(query.dtype)
    return output


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, sinks: Tensor | None
) -> Tensor:
    """Attend in blocks of queries, so that no mask grows with the square of the prompt."""
    query, key, value = map(_heads_first, (query, key, value))
    blocks = []
    stop = key.shape[2] - query.shape[2]
    for block in query.split(_MASKED_BLOCK, dim=2):
        start, stop = stop, stop + block.shape[2]
        first = max(0, start - window + 1) if window else 0
        positions = torch.arange(first, stop, device=query.device)
        distance = positions[start - first :, None] - positions
        hidden = (distance < 0) | (distance >= (window or stop))
        bias = torch.zeros_like(hidden, dtype=query.dtype).masked_fill(hidden, -torch.inf)[None, None]
        k, v = key[:, :, first:stop], value[:, :, first:stop]
        if sinks is not None:  # a sink is one more key, with a fixed score and no value
            sink_bias = sinks.to(bias.dtype).view(1, -1, 1, 1).expand(-1, -1, block.shape[2], -1)
            bias = torch.cat([bias.expand(-1, len(sinks), -1, -1), sink_bias], dim=-1)
            k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
        blocks.append(scaled_dot_product_attention(block, k, v, bias, scale=scale, enable_gqa=True))
    return torch.cat(blocks, dim=2)[0].transpose(0, 1)


def _heads_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1)[None]


AttentionInterface.register(IMPLEMENTATION, packed_attention)
