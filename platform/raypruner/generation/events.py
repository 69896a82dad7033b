"""Handing the events of an answer from the thread that makes them to the server's event loop."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from typing import Any

Event = dict[Any, Any]
Emit = Callable[[Event], None]


async def emitted(start: Callable[[Emit], Future[None]]) -> AsyncGenerator[Event, None]:
    """Yield what the work emits, and then raise what it raises. Closing the generator cancels the work."""
    loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

    def emit(event: Event) -> None:
        loop.call_soon_threadsafe(events.put_nowait, event)

    work = asyncio.wrap_future(start(emit))
    work.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
        await work
    finally:
        work.cancel()
