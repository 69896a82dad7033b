"""The engine behind an event loop: requests wait in line for its thread, and stop when their client leaves."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import torch

from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.generation.engine import Engine
from raypruner.generation.request import ChatRequest
from raypruner.generation.wire import Refusal
from raypruner.heads.network import HeadScorer
from raypruner.heads.saved_head import SavedHead

MAX_WAITING = 32


class ChatHost:
    """Hosts the backbone of one head as a chat model, which is loaded for the first request."""

    def __init__(self, saved: SavedHead, scorer: HeadScorer) -> None:
        self._saved, self._scorer = saved, scorer
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),))
        self._admitted = 0

    @cached_property
    def engine(self) -> Engine:
        if not isinstance(self._scorer.engine, Backbone):
            raise Refusal("a sharded backbone does not generate; give `raypruner serve` an --upstream", 501)
        return Engine(self._saved, self._scorer, self._scorer.engine)

    async def answer(
        self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str = ""
    ) -> AsyncGenerator[dict[Any, Any], None]:
        """Yield the events of `Engine.answer`. A Refusal comes before the first, or not at all."""
        request = ChatRequest.parse(body)
        if self._admitted > MAX_WAITING:
            raise Refusal(f"{MAX_WAITING} requests are waiting for the model already", 503)
        loop, left = asyncio.get_running_loop(), threading.Event()
        events: asyncio.Queue[dict[Any, Any] | None] = asyncio.Queue()

        def emit(event: dict[Any, Any]) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        work = loop.run_in_executor(
            self._thread, lambda: self.engine.answer(request, outputs, emit, caller, left.is_set)
        )
        work.add_done_callback(lambda _: events.put_nowait(None))
        self._admitted += 1
        try:
            while (event := await events.get()) is not None:
                yield event
            await work
        finally:
            self._admitted -= 1
            left.set()
            work.cancel()
