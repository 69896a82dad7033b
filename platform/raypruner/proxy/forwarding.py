"""The proxy in front of a model's API."""

import asyncio

from fastapi import HTTPException, Request, Response

from raypruner.apis.anthropic_messages import THINKING_REFUSAL
from raypruner.apis.openai_chat import OPENAI_MARK
from raypruner.apis.routes import route_of
from raypruner.proxy.chat import BINDS_THINKING, TAKES_NO_MARKS, Chat, Prepared
from raypruner.proxy.upstream import Upstream, hold, relay
from raypruner.proxy.upstream.addresses import LAUNCH_KEY


def is_chat(method: str, path: str) -> bool:
    return route_of(method, path) is not None


class Proxy:
    def __init__(self, chat: Chat, upstream: Upstream) -> None:
        self._chat, self.upstream = chat, upstream

    async def answer(self, http: Request, body: bytes, caller: str) -> Response:
        route, savings, launch = (
            route_of(http.method, http.scope["path"]),
            self._chat.savings,
            http.scope.get(LAUNCH_KEY),
        )
        for may_retry in (True, True, False):
            prepared = await self._chat.prepare(http, body, caller)
            if prepared.rewrite:
                self._chat.rewriter.read_later(prepared.rewrite)
            is_changed = prepared.body is not body
            try:
                answer = await self.upstream.send(http, prepared.body, decoded=is_changed)
            except HTTPException:
                savings.count(None, "unreachable", launch)
                raise
            if not (may_retry and answer.status_code in (400, 422) and is_changed):
                break
            answer, message = await hold(answer)
            if not await self._undo(prepared, message):
                break
        if route and route.generates:
            savings.watch(answer, prepared.rewrite, prepared.reason, launch)
        return relay(answer, prepared.headers())

    async def _undo(self, prepared: Prepared, refusal: str) -> bool:
        """Return whether the upstream has refused a change of ours, which the next try then leaves out."""
        if (rewrite := prepared.rewrite) and THINKING_REFUSAL in refusal:
            self._chat.learn(rewrite, BINDS_THINKING)
            return await asyncio.to_thread(self._chat.rewriter.take_back, rewrite, "bound_thinking")
        if rewrite and prepared.marked and OPENAI_MARK in refusal:
            self._chat.learn(rewrite, TAKES_NO_MARKS)
            return True
        return False
