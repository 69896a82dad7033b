"""The proxy in front of a model's API."""

import asyncio

from fastapi import Request, Response

from raypruner.apis.anthropic_messages import THINKING_REFUSAL
from raypruner.apis.openai_chat import OPENAI_MARK
from raypruner.apis.routes import route_of
from raypruner.proxy.chat import BINDS_THINKING, TAKES_NO_MARKS, Chat, Prepared
from raypruner.proxy.upstream import Upstream, hold, relay


def is_chat(method: str, path: str) -> bool:
    return route_of(method, path) is not None


class Proxy:
    def __init__(self, chat: Chat, upstream: Upstream) -> None:
        self._chat, self.upstream = chat, upstream

    async def answer(self, http: Request, body: bytes, caller: str) -> Response:
        if not is_chat(http.method, http.scope["path"]):
            return relay(await self.upstream.send(http, body), {})
        for may_retry in (True, True, False):
            prepared = await self._chat.prepare(http, body, caller)
            if rewrite := prepared.rewrite:
                self._chat.rewriter.read_later(rewrite)
            answer = await self.upstream.send(http, prepared.body)
            if not (may_retry and answer.status_code in (400, 422) and prepared.body is not body):
                break
            answer, message = await hold(answer)
            if not await self._undo(prepared, message):
                break
        if rewrite and answer.is_success:
            self._chat.count_savings(rewrite)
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
