"""Qwen3-Next's recurrent layer over a packed pass: each segment starts from its parent's state."""

from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import silu, softplus
from transformers.models.qwen3_next import modeling_qwen3_next

from raypruner.backbone.torch_engine.attention import Packing, Wave
from raypruner.backbone.torch_engine.hardware import fused
from raypruner.backbone.tree import Segment

_HAS_FLA = find_spec("fla") is not None
_CHUNK = 64


def packed_delta_net(layer: Any, hidden_states: Tensor, *, packing: Packing | None = None, **others: Any) -> Tensor:
    """Stand in for `Qwen3NextGatedDeltaNet.forward`, on the same weights."""
    if packing is None:
        return type(layer).forward(layer, hidden_states, **others)
    hidden = hidden_states[0]
    past: tuple[Tensor, dict[Any, Tensor]] = packing.states.pop(layer.layer_idx, (hidden[:0], {}))
    past_inputs, states = past
    taps, carried_rows = _convolution_rows(packing, layer.conv_kernel_size)
    # Projecting a few carried inputs again is cheaper than joining the wide projections.
    inputs = torch.cat([hidden.new_zeros(1, hidden.shape[1]), past_inputs, hidden])
    projected = layer.in_proj_qkvz(inputs).unflatten(1, (layer.num_k_heads, -1))

    query, key, value = _convolve(projected, taps, layer.conv1d.weight, layer.head_k_dim, layer.head_v_dim)
    beta, decay = _gates(layer.in_proj_ba(hidden).unflatten(1, (layer.num_k_heads, 2, -1)), layer.A_log, layer.dt_bias)
    scan = _scan_with_fla if hidden.is_cuda and _HAS_FLA else _scan_with_torch
    outputs = [
        scan([tensor[None, wave.rows] for tensor in (query, key, value, decay, beta)], wave, states, packing)
        for wave in packing.waves
    ]
    if packing.carry:
        carried = {segment: states[segment].clone() for segment in packing.carry}
        packing.states[layer.layer_idx] = inputs[carried_rows], carried

    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    gate = projected[-len(hidden) :, :, -layer.value_dim // layer.num_k_heads :]
    return layer.out_proj(_gated_norm(output, gate, layer.norm.weight, layer.norm.variance_epsilon))[None]


def _convolution_rows(packing: Packing, kernel: int) -> tuple[Tensor, Tensor]:
    """Find the rows that each token convolves, and those to carry on.

    They index a table of one zero row, the last `kernel - 1` inputs up to the end of each past
    segment, and this pass's inputs.
    """
    if "taps" not in packing.shared:
        reach = kernel - 1
        tails: dict[Segment | None, np.ndarray] = {None: np.zeros(reach, np.int32)}
        tails.update({s: 1 + reach * i + np.arange(reach, dtype=np.int32) for i, s in enumerate(packing.past)})
        first, taps = 1 + reach * len(packing.past), []
        for segment, rows in packing.rows.items():
            seen = np.concatenate([tails[segment.parent], first + np.arange(rows.start, rows.stop, dtype=np.int32)])
            tails[segment] = seen[-reach:]
            taps.append(sliding_window_view(seen, kernel))
        carried = [row for segment in packing.carry for row in tails[segment]]
        packing.shared["taps"] = packing.tensor(np.concatenate(taps), torch.int32), packing.tensor(carried)
    found: tuple[Tensor, Tensor] = packing.shared["taps"]
    return found


@fused
def _convolve(
    projected: Tensor, taps: Tensor, weight: Tensor, key_width: int, value_width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return queries and keys of unit length, and values. `projected` holds (q, k, v, gate) for each key head."""
    heads = projected.shape[1]
    widths = [key_width, key_width, projected.shape[2] // 2 - key_width]
    weights = weight[:, 0].float().split([heads * width for width in widths])
    mixed = []
    for part, kernel in zip(projected[..., : sum(widths)].split(widths, dim=-1), weights, strict=True):
        terms = [part[taps[:, tap]].float() * kernel[:, tap].view(heads, -1) for tap in range(taps.shape[1])]
        mixed.append(silu(sum(terms[1:], terms[0])))
    query, key = (x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6) for x in mixed[:2])
    value = mixed[2].reshape(taps.shape[0], -1, value_width)
    return query.to(projected.dtype), key.to(projected.dtype), value.to(projected.dtype)


def _gates(projected: Tensor, log_rate: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    write, forget = projected[:, :, 0].flatten(1), projected[:, :, 1].flatten(1)
    return write.sigmoid(), -log_rate.float().exp() * softplus(forget.float() + bias)


@fused
def _gated_norm(output: Tensor, gate: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    wide = output.float().view(*gate.shape[:2], -1, output.shape[-1])
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon) * weight
    return (normed * silu(gate.float().view(wide.shape))).to(output.dtype).flatten(1)


def _scan_with_torch(inputs: list[Tensor], wave: Wave, states: dict[Any, Tensor], packing: Packing) -> Tensor:
    lengths = [len(segment.tokens) for segment in wave.segments]
    outputs = []
    for segment, query, key, value, decay, beta in zip(
        wave.segments, *(tensor.split(lengths, dim=1) for tensor in inputs), strict=True
    ):
        query, key = (x.repeat_interleave(value.shape[2] // x.shape[2], dim=2) for x in (query, key))
        output, states[segment] = modeling_qwen3_next.torch_chunk_gated_delta_rule(
            query, key, value, g=decay, beta=beta, initial_state=states.get(segment.parent), output_final_state=True
        )
        outputs.append(output[0])
    return torch.cat(outputs)


def _scan_with_fla(inputs: list[Tensor], wave: Wave, states: dict[Any, Tensor], packing: Packing) -> Tensor:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    if ("scan", wave.rows.start) not in packing.shared:
        # Worked out here, since the library would wait for the GPU to do it.
        lengths = [len(segment.tokens) for segment in wave.segments]
        chunks = [(index, chunk) for index, length in enumerate(lengths) for chunk in range(-(-length // _CHUNK))]
        packing.shared["scan", wave.rows.start] = packing.tensor([0, *accumulate(lengths)]), packing.tensor(chunks)
    bounds, chunk_indices = packing.shared["scan", wave.rows.start]
    key, value = inputs[1:3]
    zero = value.new_zeros(1, value.shape[2], key.shape[3], value.shape[3], dtype=torch.float32)
    output, final = chunk_gated_delta_rule(
        *inputs,
        initial_state=torch.cat([states.get(segment.parent, zero) for segment in wave.segments]),
        output_final_state=True,
        cu_seqlens=bounds,
        chunk_indices=chunk_indices,
        chunk_size=_CHUNK,
    )
    states.update(zip(wave.segments, final.split(1), strict=True))
    return output[0]
