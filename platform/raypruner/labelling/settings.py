"""How the steps of raw logs are chosen and labelled."""

from typing import Literal, Self

from pydantic import Field, model_validator

from raypruner.support.errors import require
from raypruner.support.llm import LlmSettings
from raypruner.support.settings import Settings


class LabelSettings(Settings):
    max_steps: int = Field(default=1000, ge=1)
    min_chars: int = Field(default=500, ge=1)
    max_chars: int = Field(default=30_000, ge=1)
    seed: int = 0
    turns: int = Field(default=20, ge=1)
    """How many of the agent's later messages hindsight searches for quotes and edits."""
    llm: LlmSettings = LlmSettings()
    """Naming an endpoint asks it for the labels."""
    ray: Literal["auto", "always", "never"] = "auto"

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.min_chars <= self.max_chars, "min_chars is above max_chars")
        require(bool(self.llm.url) == bool(self.llm.model), "llm.url and llm.model must be given together")
        return self
