"""One task in one arm: what a worker is given, and what it hands back."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from raypruner.bench.settings import SandboxSettings
from raypruner.bench.tasks import Benchmark, Task
from raypruner.pruning.cache import CacheSettings
from raypruner.support.storage import home, make_private

CRASHED = "crashed"


class Result(BaseModel):
    format_version: int = 1
    status: str
    """`crashed`, or how mini-swe-agent ended."""
    answer: str = ""
    error: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The prompt tokens that an automatic prefix cache would have held."""
    calls: int = 0
    rereads: int = 0
    model_seconds: float = 0
    pruning_seconds: float = 0
    outputs: dict[str, int] = {}
    """The number of outputs with each outcome."""


@dataclass(frozen=True)
class Episode:
    benchmark: Benchmark
    task: Task
    sandbox: SandboxSettings
    model: str
    request: dict[str, Any]
    """LiteLLM's arguments that may be saved with the trajectory."""
    connection: dict[str, Any] = field(repr=False)
    """LiteLLM's arguments that must not be saved."""
    turns: int | None
    cache: CacheSettings
    spend: Callable[[int], bool]
    """It counts tokens against the budget, and says whether some is left."""
    pruner: Any = None
    """It has the `prune` of `Client`, and is None in the arm without pruning."""
    pruning: dict[str, Any] = field(default_factory=dict)
    """The adapter's settings."""
    asks_focus: bool = False


def play(episode: Episode) -> tuple[Result, dict[str, Any]] | None:
    """Return the result and the trajectory, or None if the token budget ran out on the way."""
    # Read at import. Else LiteLLM fetches a price list, and mini-swe-agent reads and writes the user's own settings.
    os.environ.update(
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        MSWEA_GLOBAL_CONFIG_DIR=str(make_private(home()) / "bench" / "mini"),
        MSWEA_SILENT_STARTUP="1",
        MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT="1",  # the SDK retries, and only what can pass
    )
    from raypruner.bench.agent import run_agent

    return run_agent(episode)
