"""What the proxy and the hosted model have in common: from an agent's request to the one that a model gets."""

import asyncio
import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from cachetools import LRUCache
from fastapi import HTTPException, Request

from raypruner.apis.conversation import Conversation, Output
from raypruner.apis.routes import is_signed, route_of
from raypruner.proxy.access import Access
from raypruner.proxy.bodies import Unreadable, decode, parse_json, to_json
from raypruner.proxy.rewriter import Rewriter
from raypruner.proxy.savings import Savings
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.totals import Totals
from raypruner.proxy.workers.heads import Heads
from raypruner.pruning.policy import Policy, Rewrite, Timing
from raypruner.support.digest import digest

SWITCH_HEADER = "x-raypruner"
OUTCOMES_HEADER = "x-raypruner-outputs"
BINDS_THINKING, TAKES_NO_MARKS = "binds thinking", "takes no marks"
logger = logging.getLogger(__name__)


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
        self.savings = Savings(settings.prices, totals, rewriter.ledger.store)
        self._learned: LRUCache[str, bool] = LRUCache(1000)

    async def prepare(self, http: Request, body: bytes, caller: str, auto: Timing = "auto") -> Prepared:
        """Whatever goes wrong with pruning, the request goes on as it came. `auto` is what that timing stands for."""
        started, timing = time.monotonic(), http.headers.get(SWITCH_HEADER, self._settings.timing).lower()
        if timing not in ("off", *get_args(Timing)):
            raise HTTPException(422, f"{SWITCH_HEADER}: expected off, auto, arrival or next_turn")
        try:
            begun = await asyncio.to_thread(self._begin, http, body, caller, auto if timing == "auto" else timing)
            if isinstance(begun, Prepared):
                prepared = begun
            else:
                await self.rewriter.prune_now(*begun, started + self._settings.max_wait_s - time.monotonic())
                prepared = await asyncio.to_thread(self._finish, body, begun[0])
        except Unreadable as error:
            prepared = Prepared(body, reason=error.reason)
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

    def flush_savings(self) -> None:
        self.savings.flush()

    def _knows(self, conversation: Conversation, fact: str) -> bool:
        return digest(conversation.model, fact) in self._learned

    def _begin(self, http: Request, body: bytes, caller: str, timing: str) -> Prepared | tuple[Rewrite, list[Output]]:
        """Return the finished request, or else its rewrite and the outputs that it must wait for."""
        if is_signed(http.headers):
            return Prepared(body, reason="signed")
        request = parse_json(decode(body, http.headers.get("content-encoding"), self._settings.max_body_mb))
        if not isinstance(request, dict):
            return Prepared(body, reason="not_json")
        conversation = Conversation(request, route_of(http.method, http.scope["path"]))
        binds, is_off = self._knows(conversation, BINDS_THINKING), timing == "off"
        # Where the history must not change, what went out pruned stays so even with pruning off.
        if is_off and not conversation.is_append_only(binds):
            return Prepared(body, reason="off")
        settings, pruner = self._settings.model_copy(update={} if is_off else {"timing": timing}), self._heads.pruner()
        files = self.rewriter.ledger.files if settings.originals and Access().is_local(http) else None
        policy = Policy(settings, pruner.reason_to_skip, settings.guards, files, only_follows=is_off)
        rewrite, waiting = self.rewriter.begin(policy, conversation, caller, binds)
        return (rewrite, waiting) if waiting else self._finish(body, rewrite)

    def _finish(self, body: bytes, rewrite: Rewrite) -> Prepared:
        self._totals.add(Counter(f"outputs/chat/{rewrite.decisions[output.key].outcome}" for output in rewrite.decided))
        moved = marked = False
        if self._settings.upstream and self._settings.breakpoints:
            moved, marked = rewrite.keep_cache_warm(not self._knows(rewrite.conversation, TAKES_NO_MARKS))
        changed = moved or marked or rewrite.pruned()
        return Prepared(to_json(rewrite.conversation.body) if changed else body, rewrite, marked=marked)
