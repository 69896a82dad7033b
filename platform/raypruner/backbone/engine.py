"""The interface of an engine, which runs a frozen backbone, and the way to stop its work."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.support.errors import require_extra

if TYPE_CHECKING:
    import torch

    from raypruner.backbone.prompts import Prompt

ShouldStop = Callable[[], bool]
"""Long work calls this between its parts, and raises TimeoutError once the answer is true.

The call may run more urgent work on the same scorer before it returns, so make it while holding no lock.
"""


def never() -> bool:
    return False


def raise_if(should_stop: ShouldStop) -> None:
    if should_stop():
        raise TimeoutError


class Engine(Protocol):
    device: "torch.device"
    forwarded_tokens: int
    reused_tokens: int
    rank_weight_bytes: int

    @property
    def has_failed(self) -> bool:
        """Whether the engine has ended for good, so that only a new process can help."""

    def features(
        self, prompts: Sequence["Prompt"], should_stop: ShouldStop = never
    ) -> Iterator[tuple[int, "torch.Tensor"]]:
        """Yield each prompt's index and the features of its output tokens, in the order that they finish."""


def load_engine(backbone: BackboneConfig, pass_tokens: int | None = None, cache_mb: float = 0) -> Engine:
    """Load the backbone on one device of this node. A process's torch engines share one prefix cache of `cache_mb`."""
    if backbone.engine == "vllm":
        return load_vllm(backbone, ShardingConfig(pass_tokens=pass_tokens), cache_mb)
    from raypruner.backbone.torch_engine.prefill import Backbone

    return Backbone.load(backbone, pass_tokens, cache_mb)


def load_vllm(backbone: BackboneConfig, sharding: ShardingConfig, cache_mb: float, ray_group: Any = None) -> Engine:
    require_extra("vllm")
    from raypruner.backbone.vllm_engine.engine import VllmEngine

    return VllmEngine(backbone, sharding, cache_mb, ray_group)
