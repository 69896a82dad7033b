"""With no upstream, the backbone answers chat requests itself."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import HTTPException, Request, Response

from raypruner.generation import wire
from raypruner.proxy.bodies import json_response, parse_json
from raypruner.proxy.chat import Chat
from raypruner.proxy.ledger import Scored
from raypruner.proxy.upstream import Stream
from raypruner.proxy.workers.heads import Heads
from raypruner.proxy.workers.pool import WorkerPool
from raypruner.proxy.workers.worker import Result


class Hosted:
    def __init__(self, chat: Chat, heads: Heads, workers: WorkerPool) -> None:
        self._chat, self._heads, self._workers = chat, heads, workers

    async def answer(self, http: Request, body: bytes, caller: str) -> Response:
        route = http.method, http.scope["path"].removeprefix("/v1")
        if route == ("GET", "/models"):
            return json_response(wire.models(self._heads.current.describe()["backbone"]))
        if route != ("POST", "/chat/completions"):
            raise HTTPException(404, "no such route; to reach a model's API, start the server with --upstream")
        # The head reads the prefill of an output's first reading, so the output must come whole once.
        prepared, head = await self._chat.prepare(http, body, caller, auto="next_turn"), self._heads.current
        rewrite = prepared.rewrite
        request = rewrite.conversation.body if rewrite else await asyncio.to_thread(parse_json, body)
        if not isinstance(request, dict):
            raise HTTPException(422, "the body is not a JSON object")
        # The prefill is read by message, so it serves the outputs that are all of one.
        texts_in = Counter(output.index for output in rewrite.conversation.outputs) if rewrite else Counter()
        unread = {int(one.place[0]): one for one in (rewrite.unstable if rewrite else ()) if texts_in[one.index] == 1}
        texts = {
            index: output.step.output for index, output in unread.items() if output.text.span.raw == output.step.output
        }
        events = self._workers.generate(rewrite.conversation.run if rewrite else caller, head, request, texts, caller)
        first = await anext(events)
        if first.reason:
            await events.aclose()
            if first.reason != "refused":
                raise HTTPException(503, first.error or first.reason)
            return json_response(first.value[1], first.value[0])
        if rewrite:
            self._chat.rewriter.read_later(rewrite, {unread[n].key: Scored(head.id, r) for n, r in first.value.items()})
            self._chat.savings.count(rewrite)
        if request.get("stream"):
            stream = wire.sse(_chunks(events), request)
            return Stream(stream, events.aclose, headers=prepared.headers(), media_type="text/event-stream")
        async with aclosing(events):
            return json_response(await wire.completion(_chunks(events)), headers=prepared.headers())


async def _chunks(events: AsyncIterator[Result]) -> AsyncIterator[dict[str, Any]]:
    async for event in events:
        if event.reason:
            raise HTTPException(503, event.error)
        yield event.value
