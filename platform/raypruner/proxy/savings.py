"""What pruning saves over whole runs: every request counts, with all of its history."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

from raypruner.apis.conversation import Conversation
from raypruner.logs.step import Message
from raypruner.proxy.settings import Prices

_COUNTED_CHARS = 2**20


def count_tokens(count: Callable[[str], int], text: str) -> int:
    """Of a very long text, scaled up from its start: a tokenizer needs 100 times its size in memory."""
    return count(text) if len(text) <= _COUNTED_CHARS else count(text[:_COUNTED_CHARS]) * len(text) // _COUNTED_CHARS


class Savings:
    def __init__(self, prices: Prices) -> None:
        self._prices, self._lock = prices, threading.Lock()
        self._counts: LRUCache[int, int] = LRUCache(50_000)

    def of(
        self, conversation: Conversation, uncached_from: int | None, count: Callable[[str], int]
    ) -> dict[str, float]:
        """The totals of one rewritten request. `uncached_from` is the first message that pruning took from the cache.

        Without pruning, a provider has cached all that the request before held, which ends at the model's last turn.
        """
        tools = self._tokens(json.dumps(conversation.body.get("tools") or ""), count)
        last_turn = conversation.turn_starts[-1] if conversation.turn_starts else 0

        def totals(name: str, messages: Sequence[Message], cached: int) -> dict[str, float]:
            sizes = [self._tokens(message.text(), count) for message in messages]
            whole, read = tools + sum(sizes), tools + sum(sizes[:cached]) if cached else 0
            cost = read * self._prices.read + (whole - read) * self._prices.write
            return {f"prompt_tokens/{name}": whole, f"prompt_cost/{name}": cost}

        passed_on = totals("passed_on", conversation.messages_now(), uncached_from or last_turn)
        return totals("sent", conversation.messages, last_turn) | passed_on

    def _tokens(self, text: str, count: Callable[[str], int]) -> int:
        with self._lock:
            if (tokens := self._counts.get(key := hash(text))) is None:
                tokens = self._counts[key] = count_tokens(count, text)
            return tokens


def summarise(totals: Mapping[str, float]) -> dict[str, Any]:
    def before_and_after(name: str, after: str) -> dict[str, float]:
        sent, left = totals.get(f"{name}/sent", 0), totals.get(f"{name}/{after}", 0)
        return {"sent": round(sent), after: round(left), "saved": round(1 - left / sent, 4) if sent else 0}

    def outcomes(route: str) -> dict[str, int]:
        prefix = f"outputs/{route}/"
        return {name.removeprefix(prefix): int(count) for name, count in totals.items() if name.startswith(prefix)}

    return {
        "chat": {
            "prompt_tokens": before_and_after("prompt_tokens", "passed_on"),
            "prompt_cost": before_and_after("prompt_cost", "passed_on"),
            "outputs": outcomes("chat"),
        },
        "prune": {"output_tokens": before_and_after("output_tokens", "returned"), "outputs": outcomes("prune")},
    }
