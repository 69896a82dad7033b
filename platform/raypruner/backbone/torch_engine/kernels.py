"""Attention kernels over [tokens, heads, width]. In the causal ones, the last query belongs to the last key."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

_MASKED_BLOCK = 512
Part = tuple[Tensor, Tensor]
"""Attention over some of the keys, and the log of its softmax's denominator."""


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


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool = False) -> Part:
    """Attend on the CPU. `causal` needs as many keys as queries."""
    output, log_sum = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *map(_heads_first, (query, key, value)), is_causal=causal, scale=scale
    )
    return output[0].transpose(0, 1), log_sum[0].T


def blend(first: Part, second: Part) -> Part:
    weight = torch.sigmoid(second[1] - first[1])[..., None]
    return torch.lerp(first[0].float(), second[0].float(), weight), torch.logaddexp(first[1], second[1])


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
