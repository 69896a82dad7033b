"""The settings that decide a step's features."""

from dataclasses import dataclass
from typing import Literal

from raypruner.errors import require

# Raise it when a change gives any step other tokens; heads record the one that they were trained with.
RENDERING_VERSION = 1


@dataclass(frozen=True)
class BackboneConfig:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: str | None = None
    layer: int | None = None
    precision: Literal["auto", "bfloat16", "float32"] = "auto"

    def __post_init__(self) -> None:
        require(self.layer is None or self.layer >= 1, "layer counts from 1")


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
