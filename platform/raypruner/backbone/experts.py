"""Routed experts as two grouped matrix products, with the work around them fused."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grouped_mm, silu

from raypruner.backbone.fusion import fused


def is_swiglu_experts(module: Any) -> bool:
    """Whether the module holds transformers' standard stack of gated SiLU experts."""
    stacked = getattr(getattr(module, "gate_up_proj", None), "ndim", 0) == 3
    if not stacked or getattr(module, "has_bias", True) or getattr(module, "is_transposed", True):
        return False
    return "silu" in type(module.act_fn).__name__.lower() and module.gate_up_proj.dtype.itemsize >= 2


def grouped_experts(module: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Replaces the experts' `forward`. `chosen` and `weights` are [tokens, experts per token]."""
    experts, order = chosen.flatten().to(torch.int16).sort()  # a narrow key sorts in fewer radix passes
    every_expert = torch.arange(len(module.gate_up_proj), device=hidden.device, dtype=experts.dtype)
    ends = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))

    routed = hidden.index_select(0, order // chosen.shape[1])
    inner = _swiglu(grouped_mm(routed, module.gate_up_proj.mT, offs=ends))
    return _combine(grouped_mm(inner, module.down_proj.mT, offs=ends), places.view_as(chosen), weights)


@fused
def _swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, dim=-1)
    return silu(gate) * up


@fused
def _combine(outputs: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    terms = [outputs[places[:, slot]].float() * weights[:, slot, None] for slot in range(places.shape[1])]
    return sum(terms[1:], terms[0]).to(outputs.dtype)
