"""What pruning saves over whole runs: every request counts, with all of its history."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cachetools import LRUCache

from raypruner.apis.conversation import Conversation
from raypruner.proxy.totals import Totals
from raypruner.pruning.cache import CacheSettings, PromptCache
from raypruner.pruning.prices import Prices

_MOST_WAITING = 32
_COUNTED_CHARS = 2**20


def count_tokens(count: Callable[[str], int], text: str) -> int:
    """A very long text is scaled up from its start, since a tokenizer needs 100 times its size in memory."""
    return count(text) if len(text) <= _COUNTED_CHARS else count(text[:_COUNTED_CHARS]) * len(text) // _COUNTED_CHARS


class SavingsCounter:
    """Adds each answered request to the totals, on a thread of its own."""

    def __init__(self, prices: Prices, totals: Totals) -> None:
        self._prices, self._totals, self._thread = prices, totals, ThreadPoolExecutor(1)
        self._room = threading.Semaphore(_MOST_WAITING)
        self._counts: LRUCache[int, int] = LRUCache(50_000)

    def count(self, conversation: Conversation, uncached_from: int | None, count: Callable[[str], int]) -> None:
        """`uncached_from` is the first message that pruning took from the cache. A full queue skips the request."""
        if self._room.acquire(blocking=False):
            job = self._thread.submit(self._add, conversation, uncached_from, count)
            job.add_done_callback(lambda _: self._room.release())

    def flush(self) -> None:
        self._thread.submit(lambda: None).result()

    def _add(self, conversation: Conversation, uncached_from: int | None, count: Callable[[str], int]) -> None:
        # Without pruning, the cache holds the request before, which ends at the model's last turn.
        last_turn = conversation.turn_starts[-1] if conversation.turn_starts else 0
        tools = self._tokens(json.dumps(conversation.body.get("tools") or ""), count)
        for name, messages, cached in (
            ("sent", conversation.messages, last_turn),
            ("passed_on", conversation.messages_now(), uncached_from or last_turn),
        ):
            sizes = [tools, *(self._tokens(message.text(), count) for message in messages)]
            cache, held = PromptCache(CacheSettings(min_tokens=0), "breakpoints"), cached and cached + 1
            cache.charge(sizes, 0, held)
            cost = self._prices.of(*cache.charge(sizes, held, len(sizes))) / (self._prices.of(1, 0, 0) or 1)
            self._totals.add({f"prompt_tokens/{name}": sum(sizes), f"prompt_cost/{name}": cost})

    def _tokens(self, text: str, count: Callable[[str], int]) -> int:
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
