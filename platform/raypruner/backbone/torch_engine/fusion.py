"""Fusing chains of memory-bound operations into single GPU kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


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
