"""The settings of a benchmark run."""

import json
import shutil
import subprocess
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from raypruner.pruning.cache import CacheSettings
from raypruner.pruning.prices import Prices
from raypruner.support.errors import UserError
from raypruner.support.llm import Endpoint, LlmSettings
from raypruner.support.settings import Settings
from raypruner.tracking.prune_settings import PruneSettings

_PROBES = {"docker": ["docker", "info"], "bubblewrap": ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]}


class SandboxSettings(Settings):
    """The model's commands run in a sandbox. The bare host is not among the choices."""

    kind: Literal["auto", "docker", "bubblewrap"] = "auto"
    image: str = "python:3.12-slim"
    """The QA benchmarks use it on Docker. SWE-bench has an image for each task."""
    repos: str = "https://github.com"
    """A URL or folder under which `OWNER/NAME` can be cloned."""

    def settled(self) -> Self:
        """Put the first kind that works on this machine in place of `auto`."""
        if self.kind != "auto":
            return self
        for kind, probe in _PROBES.items():
            if shutil.which(probe[0]) and not subprocess.run(probe, capture_output=True).returncode:
                return self.model_copy(update={"kind": kind})
        raise UserError("sandbox.kind: neither Docker nor bubblewrap works here; start the one or install the other")


class AgentLlm(Endpoint):
    extra: dict[str, Any] = {}  # noqa: RUF012
    """More fields for each request, such as `top_p`."""

    @field_validator("extra")
    @classmethod
    def _read_numbers(cls, extra: dict[str, Any]) -> dict[str, Any]:
        """An override gives text, and only the endpoint knows these fields' types."""
        return {name: _as_json(value) for name, value in extra.items()}


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


class AnswerJudge(LlmSettings):
    temperature: float | None = Field(default=0, ge=0)


class BenchSettings(PruneSettings):
    data: str | None = None
    limit: int | None = Field(default=None, ge=1)
    max_context_len: int = Field(default=65_536, ge=1)
    storage: str | None = None
    llm: AgentLlm = AgentLlm()
    judge: AnswerJudge = AnswerJudge()
    sandbox: SandboxSettings = SandboxSettings()
    turns: int | None = Field(default=None, ge=1)
    timing: Literal["next_turn", "arrival"] = "next_turn"
    min_chars: int = Field(default=2000, ge=0)
    token_budget: int | None = Field(default=None, ge=1)
    reports: tuple[str, ...] = ()
    prices: Prices = Prices()
    cache: CacheSettings = CacheSettings()
    replicas: int | None = Field(default=None, ge=1)
    gpus: float | None = Field(default=None, ge=0, le=1)
    wait_s: float = Field(default=0, ge=0)
