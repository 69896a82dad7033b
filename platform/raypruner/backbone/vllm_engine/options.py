"""From our settings to the options of `vllm serve`, and refusing those under which states could be misread."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any, NoReturn

from transformers import AutoConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.cli_args import make_arg_parser
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.torch_engine.hardware import settle_precision
from raypruner.backbone.torch_engine.loading import loading
from raypruner.support.errors import UserError, summary

_WORKER = "raypruner.backbone.vllm_engine.worker.StateWorker"
# In vLLM's code for these, each layer begins by calling `input_layernorm` on the previous layer's output.
INNER_LAYER_MODEL_TYPES = (
    "granite", "granitemoe", "granitemoehybrid", "llama", "mimo_v2_flash", "mixtral", "qwen2", "qwen3", "qwen3_moe",
    "qwen3_next",
)  # fmt: skip
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
# vLLM keeps running requests in the same memory as prefixes, and on a CPU would take nearly all that the machine has.
_LEAST_CPU_CACHE_MB = 2048


class _Parser(FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def configure(
    backbone: BackboneConfig, sharding: ShardingConfig, cache_mb: float, on_ray: bool
) -> tuple[Namespace, Any]:
    """Return the options as `vllm serve` would have them, and the `VllmConfig` that they make."""
    with loading(backbone):
        shape = AutoConfig.from_pretrained(backbone.model, **backbone.source()).get_text_config()
    inner_layer = backbone.layer if backbone.layer != shape.num_hidden_layers else None
    if inner_layer and shape.model_type not in INNER_LAYER_MODEL_TYPES:
        raise UserError(f"backbone.layer: on vLLM, {shape.model_type} models can be read at their last layer only")
    has_experts, on_cpu = any(getattr(shape, name, 0) for name in _EXPERT_COUNTS), current_platform.is_cpu()
    fixed = {
        "model": backbone.model,
        "revision": None if Path(backbone.model).is_dir() else backbone.revision,
        "trust_remote_code": backbone.trust_remote_code,
        "dtype": settle_precision(backbone, on_gpu=not on_cpu).precision,
        "tensor_parallel_size": sharding.ranks,
        # Left open, it would be Ray in any placement group, also one of CPUs.
        "distributed_executor_backend": "ray" if on_ray else "mp" if sharding.ranks > 1 else "uni",
        "runner": "generate",
        "worker_cls": _WORKER,
        "additional_config": {"raypruner_layer": inner_layer},  # which is also in the key of vLLM's compiled code
    }
    usual = {
        "load_format": "safetensors",
        "use_tqdm_on_load": False,
        "disable_log_stats": True,
        "enable_prefix_caching": True,
        "enable_prompt_tokens_details": True,
        # vLLM's CPU kernel ignores which experts a rank holds.
        "enable_expert_parallel": has_experts and sharding.ranks > 1 and sharding.experts == "parallel" and not on_cpu,
        "max_num_batched_tokens": sharding.pass_tokens,
        "kv_cache_memory_bytes": int(max(cache_mb, _LEAST_CPU_CACHE_MB) * 2**20) if on_cpu else None,
        # A prompt may fill the window, and vLLM wants room for the one token that it then writes but never reads.
        "max_model_len": shape.max_position_embeddings + 1,
    }
    try:
        parser = make_arg_parser(_Parser())
        parser.set_defaults(**fixed, **usual)
        options = parser.parse_args(shlex.split(backbone.vllm_args))
        if changed := next((name for name, value in fixed.items() if getattr(options, name) != value), None):
            raise ValueError(f"--{changed.replace('_', '-')} follows from raypruner's own settings")
        config = AsyncEngineArgs.from_cli_args(options).create_engine_config(UsageContext.OPENAI_API_SERVER)
    except (ValueError, TypeError, NotImplementedError) as error:
        reason = error.errors()[0]["msg"] if hasattr(error, "errors") else summary(error)
        raise UserError(f"backbone.vllm_args: {reason}") from None
    _refuse_what_splits_states(config)
    return options, config


def _refuse_what_splits_states(config: Any) -> None:
    parallel = config.parallel_config
    for feature, is_on in {
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "data parallelism (use replicas)": parallel.data_parallel_size > 1,
        "context parallelism": parallel.prefill_context_parallel_size > 1,
        "expert parallelism on a CPU": parallel.enable_expert_parallel and current_platform.is_cpu(),
        "microbatches": parallel.use_ubatching,
        "speculative decoding": config.speculative_config,
        "fast prefill, which skips layers": config.cache_config.kv_sharing_fast_prefill,
    }.items():
        if is_on:
            raise UserError(f"backbone.vllm_args: a head cannot read hidden states under {feature}")
