"""What the proxy and the hosted model have in common: from an agent's request to the one that a model gets."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cachetools import LRUCache
from fastapi import HTTPException, Request

from raypruner.apis.breakpoints import add_openai_breakpoints, move_anthropic_breakpoints
from raypruner.apis.conversation import Conversation
from raypruner.apis.thinking import has_bound_thinking
from raypruner.proxy.bodies import NotJson, parse_json, to_json
from raypruner.proxy.heads import Heads
from raypruner.proxy.rewriter import Rewrite, Rewriter
from raypruner.proxy.savings import Savings
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.totals import Totals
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
    """Why there is no rewrite."""
    marked: bool = False
    """Whether it has gained OpenAI's breakpoints."""

    def headers(self) -> dict[str, str]:
        return {OUTCOMES_HEADER: self.rewrite.header() or "none" if self.rewrite else self.reason}


class Chat:
    def __init__(self, settings: ServeSettings, rewriter: Rewriter, heads: Heads, totals: Totals) -> None:
        self.rewriter, self._settings, self._heads, self._totals = rewriter, settings, heads, totals
        self._savings, self._accountant = Savings(settings.prices), ThreadPoolExecutor(1)
        self._learned: LRUCache[str, bool] = LRUCache(1000)

    async def prepare(self, http: Request, body: bytes, caller: str) -> Prepared:
        """Whatever goes wrong with pruning, the request goes on as it came."""
        started, timing = time.monotonic(), http.headers.get(SWITCH_HEADER, self._settings.timing).lower()
        if timing not in ("off", "arrival", "next_turn"):
            raise HTTPException(422, f"{SWITCH_HEADER}: expected off, arrival or next_turn")
        try:
            if timing == "off" or http.headers.get("content-encoding", "identity") != "identity":
                prepared = Prepared(body, reason="off" if timing == "off" else "compressed")
            else:
                prepared = await asyncio.to_thread(self._rewrite, body, caller, timing == "arrival")
            if (rewrite := prepared.rewrite) and rewrite.on_arrival and rewrite.unread:
                await self.rewriter.prune_now(rewrite)
                prepared = await asyncio.to_thread(self._finish, body, rewrite)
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
        """Of the request's model, from a refusal."""
        self._learned[digest(rewrite.conversation.model, fact)] = True

    def count_savings(self, rewrite: Rewrite) -> None:
        """Once the model has taken the request."""
        count = self._heads.pruner().scorer.count_tokens
        self._accountant.submit(
            lambda: self._totals.add(self._savings.of(rewrite.conversation, rewrite.uncached_from, count))
        )

    def flush_savings(self) -> None:
        """Wait for the savings of the requests so far."""
        self._accountant.submit(int).result()

    def _knows(self, conversation: Conversation, fact: str) -> bool:
        return digest(conversation.model, fact) in self._learned

    def _rewrite(self, body: bytes, caller: str, on_arrival: bool) -> Prepared:
        if not isinstance(request := parse_json(body), dict):
            return Prepared(body, reason="not_json")
        conversation = Conversation(request)
        bound = has_bound_thinking(conversation, self._knows(conversation, BINDS_THINKING))
        self.rewriter.apply(rewrite := Rewrite(conversation, caller, on_arrival, bound))
        return Prepared(body, rewrite) if on_arrival and rewrite.unread else self._finish(body, rewrite)

    def _finish(self, body: bytes, rewrite: Rewrite) -> Prepared:
        conversation, changed, marked = rewrite.conversation, "pruned" in rewrite.outcomes.values(), False
        if self._settings.upstream and self._settings.breakpoints and not rewrite.on_arrival:
            changed |= bool(rewrite.unread) and move_anthropic_breakpoints(conversation, rewrite.unread[0])
            marked = not self._knows(conversation, TAKES_NO_MARKS) and add_openai_breakpoints(conversation)
        return Prepared(to_json(conversation.body) if changed or marked else body, rewrite, marked=marked)
