"""Block-scaled FP8 weights back to ordinary numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from raypruner.support.errors import UserError

SCALE_SUFFIX = "_scale_inv"


def is_fp8(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "fp8"


def dequantize(key: str, read: Callable[[str], Tensor], config: Any) -> Tensor:
    """The checkpoint's tensor `key` times the scale of each block."""
    weight, scales = read(key), read(key + SCALE_SUFFIX).float()
    rows, columns = config.quantization_config.get("weight_block_size") or weight.shape
    row_blocks = torch.arange(len(weight), device=weight.device) // rows
    attention, _, projection = key.removesuffix(".weight").rpartition(".")
    if config.model_type == "mimo_v2_flash" and projection in ("k_proj", "v_proj"):
        key_scales, value_scales = (read(f"{attention}.{name}_proj.weight{SCALE_SUFFIX}").float() for name in "kv")
        key_width, value_width = config.head_dim, config.v_head_dim
        heads = len(weight) // (key_width if projection == "k_proj" else value_width)
        if len(key_scales) != -(-heads * key_width // rows):
            # MiMo's full-attention layers were quantized with each head's keys and values as one matrix.
            # A block runs across the seam, so its scale, stored with the keys, also covers the first values.
            joined = torch.cat([key_scales.unflatten(0, (heads, -1)), value_scales.unflatten(0, (heads, -1))], dim=1)
            blocks = torch.arange(key_width + value_width, device=weight.device) // rows
            own = blocks[:key_width] if projection == "k_proj" else blocks[key_width:]
            _require_grid(key, joined.shape[1], int(blocks[-1]) + 1)
            scales, row_blocks = joined[:, own].flatten(0, 1), torch.arange(len(weight), device=weight.device)
    _require_grid(key, tuple(scales.shape), (int(row_blocks[-1]) + 1, -(-weight.shape[1] // columns)))
    return weight.float() * scales[row_blocks].repeat_interleave(columns, dim=1)[:, : weight.shape[1]]


def _require_grid(key: str, found: object, expected: object) -> None:
    if found != expected:
        raise UserError(f"backbone.model: the FP8 scales of {key} are {found} blocks, not {expected}")
