"""Getting the policy's due outputs scored by the workers: while a request waits, or ahead of the next one."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.step import Step
from raypruner.proxy.ledger import Ledger, Scored, StoredMemory, store_reason
from raypruner.proxy.store import StoreError
from raypruner.proxy.totals import Totals
from raypruner.proxy.workers.heads import Heads
from raypruner.proxy.workers.pool import WorkerPool
from raypruner.pruning.policy import Policy, PolicySettings, Rewrite
from raypruner.pruning.pruner import Pruned

logger = logging.getLogger(__name__)
# Lets the request get on its way before the backbone takes the cores.
_HEAD_START_S = 0.02


class Rewriter:
    def __init__(self, ledger: Ledger, heads: Heads, workers: WorkerPool, totals: Totals) -> None:
        self._ledger, self._heads, self._workers, self._totals = ledger, heads, workers, totals
        self._reading: dict[str, asyncio.Task[None]] = {}

    def begin(
        self, conversation: Conversation, caller: str, settings: PolicySettings, model_binds: bool
    ) -> tuple[Rewrite, list[Output]]:
        """Do all that needs no backbone. Also returns the outputs that are left for `prune_now`."""
        policy, memory = Policy(settings, self._heads.pruner().reason_to_skip), StoredMemory(self._ledger, caller)
        rewrite, waiting = Rewrite(policy, conversation, memory, model_binds), []
        for output in rewrite.due():
            if output.turns_since:
                rewrite.settle(output, self._choose(output.step, self._stored_reading(output)))
            else:
                waiting.append(output)
        if memory.available:
            with contextlib.suppress(StoreError):
                self._ledger.keep_originals(caller, {output.key: output.step for output in rewrite.pruned()})
        return rewrite, waiting

    async def prune_now(self, rewrite: Rewrite, outputs: Sequence[Output]) -> None:
        readings = await asyncio.gather(*(self._read(rewrite.conversation, output, True) for output in outputs))
        for output, reading in zip(outputs, readings, strict=True):
            await asyncio.to_thread(rewrite.settle, output, await asyncio.to_thread(self._choose, output.step, reading))

    def read_later(self, rewrite: Rewrite, given: Mapping[str, Scored] | None = None) -> None:
        """Score the unstable outputs in the background, except those whose reading is `given`."""
        for output in rewrite.conversation.outputs:
            if output.turns_since and (late := self._reading.get(output.key)):
                late.cancel()
        for output in rewrite.unstable:
            if output.key not in self._reading:
                work = self._read_and_keep(rewrite.conversation, output, (given or {}).get(output.key))
                self._reading[output.key] = task = asyncio.create_task(work)
                task.add_done_callback(lambda _, key=output.key: self._reading.pop(key))  # type: ignore[misc]

    def take_back(self, rewrite: Rewrite, outcome: str) -> None:
        """Leave whole what this request was the first to prune, since the upstream has refused it."""
        self._ledger.take_back(keys := [output.key for output in rewrite.pruned(rewrite.decided)], outcome)
        self._totals.add({f"outputs/chat/{outcome}": len(keys)})

    def _stored_reading(self, output: Output) -> Scored | str:
        try:
            return self._ledger.reading(output.key) or "late"
        except StoreError as error:
            return store_reason(error)

    def _choose(self, step: Step, scored: Scored | str) -> Pruned:
        if isinstance(scored, str) or not (pruner := self._heads.pruner_of(scored.head)):
            return Pruned.whole(step.output, scored if isinstance(scored, str) else "other_head")
        try:
            return pruner.decide(step, scored.reading)
        except Exception as error:
            logger.error("deciding failed with %s", type(error).__name__)
            return Pruned.whole(step.output, "error")

    async def _read(self, conversation: Conversation, output: Output, awaited: bool) -> Scored | str:
        step = await asyncio.to_thread(conversation.step_now, output)
        result = await self._workers.read(conversation.run, head := self._heads.current, step, awaited)
        return result.reason or Scored(head.id, result.value)

    async def _read_and_keep(self, conversation: Conversation, output: Output, given: Scored | None) -> None:
        await asyncio.sleep(0 if given else _HEAD_START_S)
        with contextlib.suppress(StoreError):  # the next request finds no reading, and leaves the output whole
            if not await asyncio.to_thread(self._ledger.has_reading, output.key):
                scored = given or await self._read(conversation, output, False)
                await asyncio.to_thread(self._ledger.keep_reading, output.key, scored)
