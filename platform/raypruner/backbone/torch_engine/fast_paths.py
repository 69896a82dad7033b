"""Switching a transformers model over to packed passes and fused kernels."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor

from raypruner.backbone.torch_engine import attention
from raypruner.backbone.torch_engine.experts import grouped_experts, is_swiglu_experts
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
    model.set_attn_implementation(attention.IMPLEMENTATION)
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
