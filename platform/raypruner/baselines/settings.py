"""The baselines' settings. The defaults are as the paper ran them."""

from typing import Any, Self

from pydantic import Field, model_validator

from raypruner.support.errors import require
from raypruner.support.llm import LlmSettings
from raypruner.support.settings import Settings


class Truncation(Settings):
    head_chars: int = Field(default=1000, ge=0)
    tail_chars: int = Field(default=1000, ge=0)


class LlmLingua2(Settings):
    model: str = "microsoft/llmlingua-2-xlm-roberta-large-meetingbank"
    rate: float = Field(default=0.33, gt=0, lt=1)


class SelectiveContext(Settings):
    model: str = "openai-community/gpt2"
    rate: float = Field(default=0.5, gt=0, lt=1)


class Rag(Settings):
    model: str = "BAAI/bge-reranker-v2-m3"
    window: int = Field(default=40, ge=1)
    overlap: int = Field(default=10, ge=0)
    top: int = Field(default=3, ge=1)

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        require(self.overlap < self.window, "overlap must be under window")
        return self


class LongCodeZip(Settings):
    model: str = "Qwen/Qwen2.5-Coder-1.5B-Instruct"
    rate: float = Field(default=0.5, gt=0, lt=1)


class SwePruner(Settings):
    url: str | None = Field(default=None, pattern=r"^https?://")
    """Of its service's `/prune`."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    timeout_s: float = Field(default=120, gt=0)


class BaselineSettings(Settings):
    truncation: Truncation = Truncation()
    llmlingua2: LlmLingua2 = LlmLingua2()
    selective_context: SelectiveContext = SelectiveContext()
    rag: Rag = Rag()
    self_prune: LlmSettings = LlmSettings()
    longcodezip: LongCodeZip = LongCodeZip()
    swe_pruner: SwePruner = SwePruner()

    @model_validator(mode="before")
    @classmethod
    def _accept_rerank(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and isinstance(values.get("rerank"), dict)):
            return values
        others = {name: value for name, value in values.items() if name != "rerank"}
        return others | {"rag": dict(values.get("rag", {})) | values["rerank"]}
