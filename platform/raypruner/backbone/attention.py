"""Attention over a packed pass: each segment sees its own path and nothing else."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from raypruner.backbone.packing import Packing

IMPLEMENTATION = "raypruner_packed"
_MASKED_BLOCK = 512
_Part = tuple[Tensor, Tensor]
"""Attention over some of the keys, and the log of its softmax's denominator."""


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packing: Packing,
    scaling: float,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """transformers' attention interface. `s_aux` holds each head's attention sink."""
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))  # [tokens, heads, width]
    layer: Any = module.layer_idx
    if packing.past:
        past_key, past_value = packing.states.pop(layer)
        key, value = torch.cat([past_key, key]), torch.cat([past_value, value])
    if packing.carry:
        rows = packing.tensor(packing.paths[packing.carry[-1]])
        packing.states[layer] = key[rows], value[rows]

    value_width = value.shape[-1]
    if value_width < key.shape[-1]:  # the fused kernels want equal widths
        value = pad(value, (0, key.shape[-1] - value_width))
    flash = query.is_cuda and query.dtype == torch.bfloat16 and torch.cuda.get_device_capability(query.device) >= (8, 0)
    if flash:
        output = _all_segments_at_once(query, key, value, packing, scaling, sliding_window, s_aux)
    elif query.is_cpu and sliding_window is None and s_aux is None:
        output = _without_masks(query, key, value, packing, scaling)
    else:
        output = _segment_by_segment(query, key, value, packing, scaling, sliding_window, s_aux)
    return output[None, ..., :value_width], None


def _visible_rows(packing: Packing, window: int | None) -> tuple[Tensor, list[int]]:
    """The key rows of every segment, end to end, and their bounds."""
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
    # This kernel aligns the causal mask to the last key, which is what a continuation needs.
    output, log_sum, *_ = torch.ops.aten._flash_attention_forward(
        query,
        key.index_select(0, rows),
        value.index_select(0, rows),
        packing.tensor(packing.bounds, torch.int32),
        packing.tensor(key_bounds, torch.int32),
        int(np.diff(packing.bounds).max()),
        int(np.diff(key_bounds).max()),
        0.0,
        True,
        False,
        scale=scale,
        window_size_left=window - 1 if window else None,
        window_size_right=0 if window else None,
    )
    if sinks is not None:
        output = (output * torch.sigmoid(log_sum.T - sinks)[..., None]).to(query.dtype)
    return output


def _without_masks(query: Tensor, key: Tensor, value: Tensor, packing: Packing, scale: float) -> Tensor:
    """The CPU kernel is slow with a mask or with few queries, so attend in parts that need neither, and blend.

    The parts are a segment itself, the prefix that the whole pass shares, and what lies between them.
    """

    def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> _Part:
        output, log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *map(_heads_first, (q, k, v)), is_causal=causal, scale=scale
        )
        return output[0].transpose(0, 1), log_sum[0].T

    shared, past = min(segment.start for segment in packing.segments), len(key) - len(query)
    parts = []
    for segment, own in packing.rows.items():
        part = attend(query[own], key[past:][own], value[past:][own], causal=True)
        if segment.start > shared:
            between = torch.from_numpy(packing.paths[segment.parent][shared:])
            part = _blend(part, attend(query[own], key.index_select(0, between), value.index_select(0, between)))
        parts.append(part)
    output, log_sum = (torch.cat(column) for column in zip(*parts, strict=True))
    if shared:
        output, _ = _blend((output, log_sum), attend(query, key[:shared], value[:shared]))
    return output.to(query.dtype)


def _blend(first: _Part, second: _Part) -> _Part:
    weight = torch.sigmoid(second[1] - first[1])[..., None]
    return torch.lerp(first[0].float(), second[0].float(), weight), torch.logaddexp(first[1], second[1])


def _heads_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1)[None]


def _segment_by_segment(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, scale: float, window: int | None, sinks: Tensor | None
) -> Tensor:
    rows, bounds = _visible_rows(packing, window)
    outputs = []
    for own, visible in zip(packing.rows.values(), rows.tensor_split(bounds[1:-1]), strict=True):
        q, k, v = map(_heads_first, (query[own], key.index_select(0, visible), value.index_select(0, visible)))
        outputs.append(_with_mask(q, k, v, scale, window, sinks)[0].transpose(0, 1))
    return torch.cat(outputs)


def _with_mask(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, sinks: Tensor | None
) -> Tensor:
    """In blocks of queries, so that no mask grows with the square of the prompt."""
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
    return torch.cat(blocks, dim=2)


AttentionInterface.register(IMPLEMENTATION, packed_attention)
