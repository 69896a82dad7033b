"""Getting the policy's due outputs scored by the workers: while a request waits, or ahead of the next one."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Mapping, Sequence

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.step import Step
from raypruner.proxy.ledger import Ledger, Scored, StoredMemory, store_reason
from raypruner.proxy.store import StoreError
from raypruner.proxy.totals import Totals
from raypruner.proxy.workers.heads import Heads
from raypruner.proxy.workers.pool import WorkerPool
from raypruner.pruning.policy import Policy, Rewrite
from raypruner.pruning.pruner import Pruned

logger = logging.getLogger(__name__)
# This lets the request get on its way before the backbone takes the cores.
_HEAD_START_S = 0.02


class Rewriter:
    def __init__(self, ledger: Ledger, heads: Heads, workers: WorkerPool, totals: Totals) -> None:
        self.ledger, self._heads, self._workers, self._totals = ledger, heads, workers, totals
        self._reading: dict[str, asyncio.Task[None]] = {}

    def begin(
        self, policy: Policy, conversation: Conversation, caller: str, model_binds: bool
    ) -> tuple[Rewrite, list[Output]]:
        """Do all that needs no worker. Also return the outputs that are left for `prune_now`."""
        memory, waiting = StoredMemory(self.ledger, caller), []
        rewrite = Rewrite(policy, conversation, memory, model_binds)
        for output in rewrite.due():
            if output.turns_since:
                _conclude(rewrite, output, self._choose(output.step, self._stored_reading(output)))
            else:
                waiting.append(output)
        if memory.available:
            with contextlib.suppress(StoreError):
                memory.keep_originals(rewrite.pruned())
        return rewrite, waiting

    async def prune_now(self, rewrite: Rewrite, outputs: Sequence[Output], seconds: float) -> None:
        """Wait this long for the scores. An output that may still be pruned a turn later goes on being scored."""
        readings = {one.key: asyncio.create_task(self._read(rewrite.conversation, one, True)) for one in outputs}
        choices = {one.key: asyncio.create_task(self._choose_later(one.step, readings[one.key])) for one in outputs}

        def conclude(ready: Mapping[str, Pruned | str]) -> None:
            for output in outputs:  # in order, since one may repeat another
                _conclude(rewrite, output, ready.get(output.key, "late"))

        try:
            await asyncio.wait(choices.values(), timeout=max(seconds, 0))
            await asyncio.to_thread(conclude, {key: task.result() for key, task in choices.items() if task.done()})
            for output in rewrite.unstable:
                if output.key in readings and output.key not in self._reading:
                    self._keep_later(output, readings.pop(output.key))
        finally:
            for task in (*choices.values(), *readings.values()):
                task.cancel()

    def read_later(self, rewrite: Rewrite, given: Mapping[str, Scored] | None = None) -> None:
        """Score the unstable outputs in the background, except those whose reading is `given`."""
        for output in rewrite.conversation.outputs:
            if output.turns_since and (late := self._reading.get(output.key)):
                late.cancel()
        for output in rewrite.unstable:
            if output.key not in self._reading:
                work = self._read_once(rewrite.conversation, output, (given or {}).get(output.key))
                self._keep_later(output, asyncio.create_task(work))

    def take_back(self, rewrite: Rewrite, outcome: str) -> bool:
        """Leave whole what the upstream has refused. Return whether there was any."""
        outputs = rewrite.take_back(outcome)
        self._totals.add({f"outputs/chat/{outcome}": len(outputs)})
        return bool(outputs)

    def _stored_reading(self, output: Output) -> Scored | str:
        try:
            return self.ledger.reading(output.key) or "late"
        except StoreError as error:
            return store_reason(error)

    def _choose(self, step: Step, scored: Scored | str) -> Pruned | str:
        """A string says why there is no choice."""
        if isinstance(scored, str) or not (pruner := self._heads.pruner_of(scored.head)):
            return scored if isinstance(scored, str) else "other_head"
        try:
            return pruner.decide(step, scored.reading)
        except Exception as error:
            logger.error("deciding failed with %s", type(error).__name__)
            return "error"

    async def _choose_later(self, step: Step, reading: Awaitable[Scored | str]) -> Pruned | str:
        return await asyncio.to_thread(self._choose, step, await asyncio.shield(reading))

    async def _read(self, conversation: Conversation, output: Output, awaited: bool) -> Scored | str:
        head = self._heads.current
        # A backbone reads the history as the model has it, so that its prefix cache holds.
        step = await asyncio.to_thread(conversation.step_now, output) if head.saved.backbone else output.step
        result = await self._workers.read(conversation.run, head, step, awaited)
        return result.reason or Scored(head.id, result.value)

    async def _read_once(self, conversation: Conversation, output: Output, given: Scored | None) -> Scored | str:
        """A retry of the request finds the reading in the store."""
        if given:
            return given
        await asyncio.sleep(_HEAD_START_S)
        stored = await asyncio.to_thread(self._stored_reading, output)
        is_current = isinstance(stored, Scored) and stored.head == self._heads.current.id
        return stored if is_current else await self._read(conversation, output, False)

    def _keep_later(self, output: Output, reading: Awaitable[Scored | str]) -> None:
        async def keep() -> None:
            with contextlib.suppress(StoreError):  # the next request finds no reading, and leaves the output whole
                await asyncio.to_thread(self.ledger.keep_reading, output.key, await reading)

        self._reading[output.key] = task = asyncio.create_task(keep())
        task.add_done_callback(lambda _: self._reading.pop(output.key))


def _conclude(rewrite: Rewrite, output: Output, choice: Pruned | str) -> None:
    if isinstance(choice, str):
        rewrite.give_up(output, choice)
    else:
        rewrite.settle(output, choice)
