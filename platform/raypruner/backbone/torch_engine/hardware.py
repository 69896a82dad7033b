"""Which device and number format to compute in, and fusing kernels on a GPU."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from raypruner.backbone.config import BackboneConfig, Precision

# On a CPU, torch would keep a kernel of some MB for each shape, and nearly every pass has a new shape.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
Function = TypeVar("Function", bound=Callable[..., Any])


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def settle_precision(backbone: BackboneConfig, on_gpu: bool) -> BackboneConfig:
    """Replace `auto`, for a feature key. The GPU may be another process's, and is then taken to have bfloat16."""
    if on_gpu and not torch.cuda.is_available():
        narrow = backbone.precision != "float32"
    else:
        narrow = compute_dtype(backbone.precision, torch.device("cuda" if on_gpu else "cpu")) == torch.bfloat16
    return replace(backbone, precision="bfloat16" if narrow else "float32")


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without making the host wait for queued kernels."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def fused(function: Function) -> Function:
    """Compile the function when its tensors are on a GPU. The CPU runs the same code as written."""

    @cache
    def compiled() -> Callable[..., Any]:
        return torch.compile(function, dynamic=False)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if not tensors[0].is_cuda:
            return function(*arguments)
        # Only the token count varies. Fixed widths give faster kernels, and one compilation serves every pass.
        for tensor in tensors:
            if not isinstance(tensor, torch.nn.Parameter):
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled()(*arguments)

    return cast(Function, call)
