"""Switching a transformers model over to packed passes, fused kernels and grouped products for its experts."""

from types import MethodType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import grouped_mm, silu

from raypruner.backbone.torch_engine.attention import IMPLEMENTATION
from raypruner.backbone.torch_engine.hardware import fused

# A test compares each of these with its stock forward pass. An untested family may mix tokens
# in a way that packing does not know of, which would go wrong silently.
PACKED_MODEL_TYPES = (
    "gemma3_text", "granite", "granitemoe", "granitemoehybrid", "llama", "mimo_v2_flash", "mistral", "mixtral",
    "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "qwen3_next", "smollm3",
)  # fmt: skip


def can_pack(model: Any) -> bool:
    config = model.config
    kinds = set(getattr(config, "layer_types", None) or ())
    unknown_recurrence = config.model_type != "qwen3_next" and bool(kinds & {"mamba", "linear_attention"})
    known = is_built_in(model) and config.model_type in PACKED_MODEL_TYPES
    return known and not unknown_recurrence and not rescales_positions(config)


def is_built_in(model: Any) -> bool:
    """Remote code may go by a known name."""
    return type(model).__module__.startswith("transformers.models.")


def rescales_positions(config: Any) -> bool:
    """Whether a token's states depend on the length of the whole input."""
    rope = str(getattr(config, "rope_parameters", ""))
    return "dynamic" in rope or "longrope" in rope


def enable_packing(model: Any) -> None:
    """From here on the model's forward pass takes `packing=`, or else one sequence without padding."""
    model.set_attn_implementation(IMPLEMENTATION)
    on_gpu = model.device.type == "cuda"
    # A module with a `forward` of its own was set up by sharding.
    for module in model.modules():
        name = type(module).__name__
        if name == "Qwen3NextGatedDeltaNet":
            from raypruner.backbone.torch_engine.delta_net import packed_delta_net

            module.forward = MethodType(packed_delta_net, module)
        elif on_gpu and name.endswith("RMSNorm") and "forward" not in vars(module):
            module.forward = MethodType(_norm, module)
        elif on_gpu and model.dtype == torch.bfloat16 and is_swiglu_experts(module) and "forward" not in vars(module):
            module.forward = MethodType(grouped_experts, module)


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return _fused_norm(module, hidden[0])[None]


@fused
def _fused_norm(module: Any, hidden: Tensor) -> Tensor:
    return type(module).forward(module, hidden)


def is_swiglu_experts(module: Any) -> bool:
    """Whether the module holds transformers' standard stack of gated SiLU experts."""
    stacked = getattr(getattr(module, "gate_up_proj", None), "ndim", 0) == 3
    if not stacked or getattr(module, "has_bias", True) or getattr(module, "is_transposed", True):
        return False
    return "silu" in type(module.act_fn).__name__.lower() and module.gate_up_proj.dtype.itemsize >= 2


def grouped_experts(module: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Stand in for the experts' `forward`. `chosen` and `weights` are [tokens, experts per token]."""
    routed, ends, places = _by_expert(hidden, chosen, len(module.gate_up_proj))
    return _combine(_run(module, routed, ends), places, weights)


def parallel_experts(module: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Run the experts where each rank holds an equal share of the experts: tokens travel, and weights stay."""
    ranks, own = dist.get_world_size(), len(module.gate_up_proj)
    routed, ends, places = _by_expert(hidden, chosen, ranks * own)
    sent = ends.diff(prepend=ends.new_zeros(1)).long()
    received = _exchange(sent, [own] * ranks, [own] * ranks)
    sent_rows, received_rows = torch.stack([sent, received]).view(2, ranks, own).sum(-1).tolist()

    rows = _exchange(routed, sent_rows, received_rows)
    if len(rows):
        experts = torch.arange(own, device=rows.device).repeat(ranks).repeat_interleave(received, output_size=len(rows))
        rows, own_ends, arrival = _by_expert(rows, experts[:, None], own)
        rows = _run(module, rows, own_ends).index_select(0, arrival[:, 0])
    return _combine(_exchange(rows, received_rows, sent_rows), places, weights)


def _by_expert(hidden: Tensor, chosen: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return a row for each choice, sorted by expert; where each expert's rows end; and the row of each choice."""
    experts, order = chosen.flatten().to(torch.int16).sort()  # a narrow key sorts in fewer radix passes
    every_expert = torch.arange(count, device=hidden.device, dtype=experts.dtype)
    ends = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    return hidden.index_select(0, order // chosen.shape[1]), ends, places.view_as(chosen)


def _run(module: Any, routed: Tensor, ends: Tensor) -> Tensor:
    inner = _swiglu(grouped_mm(routed, module.gate_up_proj.mT, offs=ends))
    return grouped_mm(inner, module.down_proj.mT, offs=ends)


def _exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    arrived = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(arrived, rows, received, sent)
    return arrived


@fused
def _swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, dim=-1)
    return silu(gate) * up


@fused
def _combine(outputs: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    terms = [outputs[places[:, slot]].float() * weights[:, slot, None] for slot in range(places.shape[1])]
    return sum(terms[1:], terms[0]).to(outputs.dtype)
