"""The workers as a gateway sees them: with a bounded queue and a deadline, and never an exception."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from raypruner.logs.step import Step
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.totals import Totals
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.workers.worker import UNKNOWN_HEAD, Result
from raypruner.pruning.target import Target

logger = logging.getLogger(__name__)
_READY_WITHIN_S = 3


class WorkerPool:
    def __init__(self, route: Callable[[str], Any], settings: ServeSettings, totals: Totals) -> None:
        """`route` takes a run's key, and gives the `Worker` that holds its prefix, or a stand-in for it."""
        self._route, self._totals = route, totals
        self._deadline_s, self._limit = settings.deadline_s, settings.max_queue * settings.replicas
        self.waiting = 0

    async def ready(self) -> bool:
        return not (await self._guarded(self._route("").ready(), _READY_WITHIN_S)).reason

    async def load(self, head: NamedHead) -> Result:
        """Load it on one worker, to see that it can be served. The others load it when they first need it."""
        return await self._guarded(self._route("").load(head), None)

    async def read(self, run: str, head: NamedHead, step: Step, awaited: bool) -> Result:
        return await self._queued(run, head, lambda worker: worker.read(head.id, step, self._deadline_s, awaited))

    async def prune(self, run: str, head: NamedHead, baseline: str | None, step: Step, target: Target) -> Result:
        name = baseline or head.id
        return await self._queued(run, head, lambda worker: worker.prune(name, step, target, self._deadline_s))

    async def generate(self, run: str, head: NamedHead, *request: Any) -> AsyncGenerator[Result]:
        worker = self._route(run)
        try:
            for last_try in (False, True):
                async with aclosing(worker.generate(head.id, *request)) as events:
                    async for event in events:
                        if event.reason == UNKNOWN_HEAD and not last_try:
                            break
                        yield event
                    else:
                        return
                await worker.load(head)
        except Exception as error:
            yield _lost(error)

    async def _queued(self, run: str, head: NamedHead, call: Callable[[Any], Any]) -> Result:
        if self.waiting >= self._limit:
            return Result(reason="overloaded", error=f"{self._limit} outputs are waiting already")

        async def work() -> Result:
            result = await call(worker := self._route(run))
            if result.reason == UNKNOWN_HEAD:  # it was swapped in, or the worker has started again
                # Shielded, or a backbone that loads for longer than a turn lasts would never arrive.
                result = await asyncio.shield(worker.load(head))
                result = result if result.reason else await call(worker)
            return result

        self.waiting += 1
        try:
            return await self._guarded(work(), self._deadline_s)
        finally:
            self.waiting -= 1

    async def _guarded(self, work: Any, seconds: float | None) -> Result:
        try:
            result = await asyncio.wait_for(work, seconds)
        except TimeoutError:
            return Result(reason="deadline", error=f"not scored within {seconds:g} s")
        except Exception as error:
            return _lost(error)
        self._totals.add(result.counts)
        return result


def _lost(error: Exception) -> Result:
    logger.error("a call to a worker failed with %s", type(error).__name__)
    return Result(reason="error", error=f"the backbone's replica failed ({type(error).__name__})")
