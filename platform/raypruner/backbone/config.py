"""The settings of a backbone."""

from dataclasses import dataclass
from typing import Any, Literal

from raypruner.support.errors import require

Precision = Literal["auto", "bfloat16", "float32"]
EngineName = Literal["torch", "vllm"]
# Whoever runs a head chooses these, so they are not saved with it. A file must never be able to ask for code to be run.
RUN_SETTINGS = ("trust_remote_code", "engine", "vllm_args")

# Raise it when a change gives any step other tokens; heads record the one that they were trained with.
RENDERING_VERSION = 2


@dataclass(frozen=True)
class BackboneConfig:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    layer: int | None = None
    precision: Precision = "auto"
    trust_remote_code: bool = False
    engine: EngineName = "torch"
    vllm_args: str = ""
    """More options for vLLM, written as for `vllm serve`."""

    def __post_init__(self) -> None:
        require(self.layer is None or self.layer >= 1, "layer counts from 1")
        require(self.engine == "vllm" or not self.vllm_args, "vllm_args needs engine=vllm")

    def source(self) -> dict[str, Any]:
        """Return the keywords for transformers' `from_pretrained`."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}


@dataclass(frozen=True)
class BackboneChoice:
    """What the user of a trained head may say about its backbone: where it is now, and what runs it."""

    model: str | None = None
    engine: EngineName = "torch"
    vllm_args: str = ""

    def __post_init__(self) -> None:
        BackboneConfig(engine=self.engine, vllm_args=self.vllm_args)


@dataclass(frozen=True)
class ShardingConfig:
    """How a replica is spread over devices. It changes the speed and the memory, not the features."""

    ranks: int = 1
    experts: Literal["parallel", "zero3"] = "parallel"
    pass_tokens: int | None = None

    def __post_init__(self) -> None:
        require(self.ranks >= 1, "ranks must be at least 1")
        require(self.pass_tokens is None or self.pass_tokens >= 1, "pass_tokens must be at least 1")


@dataclass(frozen=True)
class ContextConfig:
    mode: Literal["history", "short"] = "history"
    max_tokens: int = 16384
    thought: bool = False
    task_chars: int = 450
    thought_chars: int = 350
    call_chars: int = 250

    def __post_init__(self) -> None:
        require(self.max_tokens >= 256, "max_tokens must be at least 256")
        require(min(self.task_chars, self.thought_chars, self.call_chars) >= 1, "the *_chars limits must be at least 1")
