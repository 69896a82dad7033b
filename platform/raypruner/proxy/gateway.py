"""A gateway holds every part of the server but the backbone, so it answers while that is busy or down."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

from raypruner.proxy.access import Access
from raypruner.proxy.chat import Chat
from raypruner.proxy.forwarding import Proxy
from raypruner.proxy.hosted import Hosted
from raypruner.proxy.ledger import Ledger
from raypruner.proxy.mlflow_totals import MlflowTotals
from raypruner.proxy.rewriter import Rewriter
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import StoreError, open_store
from raypruner.proxy.totals import Totals
from raypruner.proxy.upstream import Upstream
from raypruner.proxy.workers.heads import Heads, NamedHead
from raypruner.proxy.workers.pool import WorkerPool

logger = logging.getLogger(__name__)
_SYNC_S, _EXPIRE_S = 1.0, 60.0
# This outlasts the time that Redis gets to answer.
_CHECK_WITHIN_S = 2.5


@dataclass(frozen=True)
class Launch:
    """Every replica of a server starts from one launch. It carries the head, so they need no shared disk."""

    settings: ServeSettings
    head: NamedHead
    access: Access = field(default_factory=Access.from_environment)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Gateway:
    def __init__(self, launch: Launch, route: Callable[[str], Any]) -> None:
        """`route` takes a run's key and returns the worker for that run."""
        self.settings, self.access = settings, access = launch.settings, launch.access
        self.store = open_store(settings.store)
        self.ledger, self.totals = Ledger(self.store), Totals(self.store)
        self.heads = Heads(launch.head, settings, self.store, launch.id)
        with contextlib.suppress(StoreError):
            self.heads.follow()
        self.workers = WorkerPool(route, settings, self.totals)
        rewriter = Rewriter(self.ledger, self.heads, self.workers, self.totals)
        self.chat = Chat(settings, rewriter, self.heads, self.totals)
        self.upstream = Upstream(settings, access)
        self.model = (
            Proxy(self.chat, self.upstream) if settings.upstream else Hosted(self.chat, self.heads, self.workers)
        )
        self._mlflow = MlflowTotals(settings.mlflow, self.store, launch.id)

    async def health(self) -> dict[str, str]:
        try:
            # The check of a large store goes on in its thread, and a later call gets what it finds.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self.store.check), _CHECK_WITHIN_S)
        except StoreError as error:
            return {"status": "store_error", "detail": str(error)}
        return {"status": "ok" if await self.workers.ready() else "loading"}

    def read_totals(self) -> dict[str, float]:
        self.chat.flush_savings()
        return self.totals.read()

    @contextlib.asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        chores = [(self.totals.save, _SYNC_S), (self.heads.follow, _SYNC_S), (self._expire, _EXPIRE_S)]
        chores += [(self._log_to_mlflow, self.settings.mlflow_every_s())]
        tasks = [asyncio.create_task(_repeat(chore, seconds)) for chore, seconds in chores if seconds]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.to_thread(self.read_totals)  # which saves them
        with contextlib.suppress(StoreError, OSError):
            await asyncio.to_thread(self._expire)  # the proxy of a short run ends before the chore's first turn
        await self.upstream.close()

    def _expire(self) -> None:
        self.ledger.tidy()
        self.store.expire()

    def _log_to_mlflow(self) -> None:
        self._mlflow.log(self.totals.read(), self.heads.current.describe())


async def _repeat(chore: Callable[[], None], seconds: float) -> None:
    complained = -60.0
    while True:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(chore)
        except Exception as error:
            if time.monotonic() - complained > 60:
                complained = time.monotonic()
                logger.error("%s failed with %s", chore.__qualname__, type(error).__name__)
