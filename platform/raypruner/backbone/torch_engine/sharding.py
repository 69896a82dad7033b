"""One rank of a backbone that is spread over a torch.distributed group.

DeepSpeed's ZeRO-3 partitions the weights and gathers one layer at a time. Routed experts, which are
nearly all of an MoE, can instead stay where they are. Each rank runs prompts of its own.
"""

import os
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.torch_engine.fast_paths import is_swiglu_experts, parallel_experts
from raypruner.backbone.torch_engine.hardware import compute_dtype
from raypruner.backbone.torch_engine.loading import Checkpoint, empty_model, loading
from raypruner.backbone.torch_engine.prefill import Backbone


class ShardedBackbone(Backbone):
    """Every rank must make each call, and read its results to the end. Their work may be as uneven as it likes."""

    _idle = False

    def hidden_states(self, *arguments: Any, **keywords: Any) -> Iterator[tuple[int, Tensor]]:
        try:
            yield from super().hidden_states(*arguments, **keywords)
        except TimeoutError:
            self._serve_the_others()
            raise
        self._serve_the_others()

    def _run_model(self, **inputs: Any) -> Tensor:
        if not self._idle:
            self._anyone_busy(True)
        return super()._run_model(**inputs)

    def _serve_the_others(self) -> None:
        """A pass needs every rank's weights, so a rank that is done runs one-token passes until all are."""
        forwarded, self._idle = self.forwarded_tokens, True
        while self._anyone_busy(False):
            list(super().hidden_states([np.zeros(1, np.int32)], [0]))
        self.forwarded_tokens, self._idle = forwarded, False

    def _anyone_busy(self, busy: bool) -> bool:
        flag = torch.tensor([int(busy)], device=self.device)
        dist.all_reduce(flag, dist.ReduceOp.MAX)
        return bool(flag)


def load_shard(backbone: BackboneConfig, sharding: ShardingConfig, device: torch.device) -> Any:
    """Load this rank's part of the model. Beyond that, it never holds more than one module's weights."""
    zero = _start_deepspeed(device)
    model = empty_model(backbone, compute_dtype(backbone.precision, device))
    with loading(backbone):
        checkpoint, stored = Checkpoint(backbone, model, device), set(model.state_dict())
        for path, module in model.named_modules():
            prefix = f"{path}." if path else ""
            for name, like in list(module.named_buffers(recurse=False)):
                buffer = checkpoint.read(prefix + name, like) if prefix + name in stored else like.to(device)
                setattr(module, name, buffer)
            divides = is_swiglu_experts(module) and len(module.down_proj) % dist.get_world_size() == 0
            if sharding.experts == "parallel" and divides:
                _load_own_experts(module, prefix, checkpoint)
            else:
                _load_partitioned(module, prefix, checkpoint, zero)
    # Whole layers, since the packed pass reads some weights without calling their modules.
    for child in model.children():
        for unit in child if isinstance(child, nn.ModuleList) else [child]:
            _gather_while_running(unit, zero)
    return model


def _load_own_experts(module: Any, prefix: str, checkpoint: Checkpoint) -> None:
    share = len(module.down_proj) // dist.get_world_size()
    own = slice(dist.get_rank() * share, (dist.get_rank() + 1) * share)
    for name, like in list(module.named_parameters(recurse=False)):
        delattr(module, name)  # a buffer takes its place, which ZeRO leaves alone
        module.register_buffer(name, checkpoint.read(prefix + name, like, own))
    module.forward = MethodType(parallel_experts, module)


def _load_partitioned(module: Any, prefix: str, checkpoint: Checkpoint, zero: Any) -> None:
    for name, like in list(module.named_parameters(recurse=False)):
        parameter = nn.Parameter(checkpoint.read(prefix + name, like), requires_grad=False)
        zero.Init(module=nn.ParameterList([parameter]), mem_efficient_linear=False)
        setattr(module, name, parameter)


def _start_deepspeed(device: torch.device) -> Any:
    os.environ.update(DS_ACCELERATOR=device.type, LOCAL_RANK=str(device.index or 0))
    import deepspeed

    # Building its shared-memory collectives needs a compiler, and they crash without its own launcher.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
    return deepspeed.zero


def _gather_while_running(module: Any, zero: Any) -> None:
    forward, parameters = module.forward, list(module.parameters())

    def gathered(*arguments: Any, **keywords: Any) -> Any:
        with zero.GatheredParameters(parameters):
            return forward(*arguments, **keywords)

    module.forward = gathered
