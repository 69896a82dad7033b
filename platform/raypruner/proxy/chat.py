"""What the proxy and the hosted model have in common: from an agent's request to the one that a model gets."""

import asyncio
import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import cast, get_args

from cachetools import LRUCache
from fastapi import HTTPException, Request

from raypruner.apis.conversation import Conversation, Output
from raypruner.proxy.bodies import NotJson, parse_json, to_json
from raypruner.proxy.rewriter import Rewriter
from raypruner.proxy.savings import SavingsCounter
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.totals import Totals
from raypruner.proxy.workers.heads import Heads
from raypruner.pruning.policy import PolicySettings, Rewrite, Timing
from raypruner.support.digest import digest

SWITCH_HEADER = "x-raypruner"
OUTCOMES_HEADER = "x-raypruner-outputs"
BINDS_THINKING, TAKES_NO_MARKS = "binds thinking", "takes no marks"
logger = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class Prepared:
    body: bytes
    rewrite: Rewrite | None = None
    reason: str = ""
    """This says why there is no rewrite."""
    marked: bool = False
    """The body has gained OpenAI's breakpoints."""

    def headers(self) -> dict[str, str]:
        return {OUTCOMES_HEADER: self.rewrite.summary() or "none" if self.rewrite else self.reason}


class Chat:
    def __init__(self, settings: ServeSettings, rewriter: Rewriter, heads: Heads, totals: Totals) -> None:
        self.rewriter, self._settings, self._heads, self._totals = rewriter, settings, heads, totals
        self.savings = SavingsCounter(settings.prices, totals)
        self._learned: LRUCache[str, bool] = LRUCache(1000)

    async def prepare(self, http: Request, body: bytes, caller: str) -> Prepared:
        """Whatever goes wrong with pruning, the request goes on as it came."""
        started, timing = time.monotonic(), http.headers.get(SWITCH_HEADER, self._settings.timing).lower()
        if timing not in ("off", *get_args(Timing)):
            raise HTTPException(422, f"{SWITCH_HEADER}: expected off, arrival or next_turn")
        try:
            if timing == "off" or http.headers.get("content-encoding", "identity") != "identity":
                prepared = Prepared(body, reason="off" if timing == "off" else "compressed")
            else:
                prepared = await self._rewrite(body, caller, PolicySettings(timing=cast(Timing, timing)))
        except NotJson:
            prepared = Prepared(body, reason="not_json")
        except HTTPException:
            raise
        except Exception as error:
            logger.error("rewriting failed with %s", type(error).__name__)
            prepared = Prepared(body, reason="error")
        if not prepared.rewrite:
            self._totals.add({f"passed_requests/{prepared.reason}": 1})
        self._totals.add_delay("chat", time.monotonic() - started)
        return prepared

    def learn(self, rewrite: Rewrite, fact: str) -> None:
        """Remember what a refusal has shown about this request's model."""
        self._learned[digest(rewrite.conversation.model, fact)] = True

    def count_savings(self, rewrite: Rewrite) -> None:
        """Count a request that the model has taken."""
        count = self._heads.pruner().scorer.count_tokens
        changed = next((output.index for output in rewrite.pruned(rewrite.decided) if output.turns_since), None)
        self.savings.count(rewrite.conversation, changed, count)

    def flush_savings(self) -> None:
        self.savings.flush()

    def _knows(self, conversation: Conversation, fact: str) -> bool:
        return digest(conversation.model, fact) in self._learned

    async def _rewrite(self, body: bytes, caller: str, settings: PolicySettings) -> Prepared:
        def begin() -> Prepared | tuple[Rewrite, list[Output]]:
            if not isinstance(request := parse_json(body), dict):
                return Prepared(body, reason="not_json")
            conversation = Conversation(request)
            binds = self._knows(conversation, BINDS_THINKING)
            rewrite, waiting = self.rewriter.begin(conversation, caller, settings, binds)
            return (rewrite, waiting) if waiting else self._finish(body, rewrite)

        if isinstance(begun := await asyncio.to_thread(begin), Prepared):
            return begun
        await self.rewriter.prune_now(*begun)
        return await asyncio.to_thread(self._finish, body, begun[0])

    def _finish(self, body: bytes, rewrite: Rewrite) -> Prepared:
        self._totals.add(Counter(f"outputs/chat/{rewrite.outcomes[output.key]}" for output in rewrite.decided))
        moved = marked = False
        if self._settings.upstream and self._settings.breakpoints:
            moved, marked = rewrite.keep_cache_warm(not self._knows(rewrite.conversation, TAKES_NO_MARKS))
        changed = moved or marked or rewrite.pruned()
        return Prepared(to_json(rewrite.conversation.body) if changed else body, rewrite, marked=marked)
