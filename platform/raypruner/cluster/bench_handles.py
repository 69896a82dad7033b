"""An episode's handles on what it shares with others. They travel to its worker, which imports no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import ray

from raypruner.client.http import Answer, Client, Record
from raypruner.support.addresses import KEY_VARIABLE

# A benchmark would rather wait than leave an output whole.
_TIMEOUT_S = 3600


@dataclass(frozen=True)
class ActorClient:
    actor: Any
    arm: str

    def prune(self, output: str, tool_call: Record, history: Sequence[Record] = (), **fields: Any) -> Answer:
        """Its seconds leave out the wait behind other agents. If the actor is lost, the task crashes."""
        record = {"history": history, "tool_call": tool_call, "tool_response": output, **fields}
        found = ray.get(self.actor.prune.remote(self.arm, record))
        seconds = found.get("latency_ms", 0) / 1000
        return Answer(found.get("pruned_code", output), found["skipped"], found["error_msg"], seconds)


@dataclass(frozen=True)
class ServerClient:
    url: str
    key: str | None = field(repr=False)

    @classmethod
    def of(cls, url: str) -> Self:
        return cls(url, os.environ.get(KEY_VARIABLE))

    def prune(self, *arguments: Any, **fields: Any) -> Answer:
        with Client(self.url, self.key, timeout=_TIMEOUT_S) as client:
            return client.prune(*arguments, **fields)


@ray.remote(num_cpus=0)
class TokenCounter:
    def __init__(self, tokens: int) -> None:
        self._left = tokens

    def spend(self, tokens: int) -> bool:
        self._left -= tokens
        return self._left > 0


@dataclass(frozen=True)
class Budget:
    counter: Any | None

    @classmethod
    def of(cls, tokens: int | None) -> Self:
        return cls(tokens and TokenCounter.remote(tokens))  # type: ignore[attr-defined]

    def __call__(self, tokens: int) -> bool:
        """Spend the tokens, and return whether any are left."""
        return self.counter is None or bool(ray.get(self.counter.spend.remote(tokens)))
