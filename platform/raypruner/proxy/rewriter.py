"""When an output of a chat request is read, decided on and replaced."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.step import Step
from raypruner.proxy.heads import Heads
from raypruner.proxy.ledger import Decision, Ledger, Scored, store_reason
from raypruner.proxy.store import StoreError
from raypruner.proxy.totals import Totals
from raypruner.proxy.worker_pool import WorkerPool
from raypruner.pruning.repeats import is_reread

logger = logging.getLogger("ray.serve")
# Lets the request get on its way before the backbone takes the cores.
_HEAD_START_S = 0.02


@dataclass
class Rewrite:
    """One request's."""

    conversation: Conversation
    caller: str
    on_arrival: bool
    bound: bool
    """Whether what the model has seen must stay as it was."""
    outcomes: dict[str, str] = field(default_factory=dict)
    unread: list[Output] = field(default_factory=list)
    """Whole in this request, and to be scored."""
    newly_pruned: list[Output] = field(default_factory=list)
    uncached_from: int | None = None
    """The first message that was whole in the request before and meant to change in this one."""

    def header(self) -> str:
        return ", ".join(f"{name}={count}" for name, count in sorted(Counter(self.outcomes.values()).items()))


class Rewriter:
    def __init__(self, ledger: Ledger, heads: Heads, workers: WorkerPool, totals: Totals) -> None:
        self._ledger, self._heads, self._workers, self._totals = ledger, heads, workers, totals
        self._reading: dict[str, asyncio.Task[None]] = {}

    def apply(self, rewrite: Rewrite) -> None:
        """Replace what is pruned, having decided on what appears for the second time. Runs no backbone."""
        outputs = rewrite.conversation.outputs
        decisions, store_answers = self._ledger.decisions([output.key for output in outputs])
        steps, pruned_before = [output.step for output in outputs], {}
        for position, output in enumerate(outputs):
            is_due = output.turns_since > 0 or rewrite.on_arrival
            if is_due and (decision := decisions.get(output.key)):
                self._follow(rewrite, output, decision)
                if decision.text is not None:
                    pruned_before[output.key] = output.step
            elif output.turns_since > 1 or not store_answers:
                # It has gone out whole after its first appearance, or may have. So it stays, with or without a record.
                rewrite.outcomes[output.key] = "unseen" if store_answers else "store_error"
                if not store_answers and output.turns_since == (0 if rewrite.on_arrival else 1):
                    self._totals.add({"outputs/chat/store_error": 1})
            elif reason := self._reason_to_skip(rewrite, steps, position):
                rewrite.outcomes[output.key] = reason
                if is_due:
                    self._decide(rewrite, output, reason)
            elif output.turns_since:
                self._decide(rewrite, output, self._stored_reading(output))
            else:
                rewrite.outcomes[output.key] = "first_read"
                rewrite.unread.append(output)
            if output.turns_since == 1 and not (rewrite.on_arrival or rewrite.bound or rewrite.uncached_from):
                rewrite.uncached_from = None if self._heads.pruner().reason_to_skip(output.step) else output.index
        if store_answers:
            with contextlib.suppress(StoreError):
                self._ledger.keep_originals(rewrite.caller, pruned_before)

    async def prune_now(self, rewrite: Rewrite) -> None:
        """Wait for the backbone, and replace the unread outputs too."""
        unread, rewrite.unread = rewrite.unread, []
        readings = await asyncio.gather(*(self._read(rewrite.conversation, output, True) for output in unread))
        for output, reading in zip(unread, readings, strict=True):
            await asyncio.to_thread(self._decide, rewrite, output, reading)

    def read_later(self, rewrite: Rewrite, given: Mapping[str, Scored] | None = None) -> None:
        """Score the unread outputs in the background, except those whose reading is `given`."""
        for output in rewrite.conversation.outputs:
            if output.turns_since and (late := self._reading.get(output.key)):
                late.cancel()
        for output in rewrite.unread:
            if output.key not in self._reading:
                work = self._read_and_keep(rewrite.conversation, output, (given or {}).get(output.key))
                self._reading[output.key] = task = asyncio.create_task(work)
                task.add_done_callback(lambda _, key=output.key: self._reading.pop(key))  # type: ignore[misc]

    def take_back(self, rewrite: Rewrite, outcome: str) -> None:
        """The upstream has refused what this request was the first to prune."""
        self._ledger.take_back((output.key for output in rewrite.newly_pruned), outcome)
        self._totals.add({f"outputs/chat/{outcome}": len(rewrite.newly_pruned)})

    def _reason_to_skip(self, rewrite: Rewrite, steps: Sequence[Step], position: int) -> str | None:
        outputs = rewrite.conversation.outputs
        if reason := self._heads.pruner().reason_to_skip(steps[position]):
            return reason
        if rewrite.bound and (outputs[position].turns_since or not rewrite.on_arrival):
            return "bound_thinking"
        if is_reread(steps, position, lambda earlier: rewrite.outcomes[outputs[earlier].key] == "pruned"):
            return "reread"
        return None

    def _stored_reading(self, output: Output) -> Scored | str:
        try:
            return self._ledger.reading(output.key) or "late"
        except StoreError as error:
            return store_reason(error)

    def _decide(self, rewrite: Rewrite, output: Output, scored: Scored | str) -> None:
        proposal = Decision(scored) if isinstance(scored, str) else self._prune(output.step, scored)
        decision, is_ours = self._ledger.decide(output.key, proposal, rewrite.caller, output.step)
        if is_ours:
            self._totals.add({f"outputs/chat/{decision.outcome}": 1})
            rewrite.newly_pruned += [output] if decision.text is not None and output.turns_since else []
        self._follow(rewrite, output, decision)

    def _prune(self, step: Step, scored: Scored) -> Decision:
        if not (pruner := self._heads.pruner_of(scored.head)):
            return Decision("other_head")
        try:
            text = pruner.decide(step, scored.reading).text
        except Exception as error:
            logger.error("deciding failed with %s", type(error).__name__)
            return Decision("error")
        return Decision("kept") if text == step.output else Decision("pruned", text)

    def _follow(self, rewrite: Rewrite, output: Output, decision: Decision) -> None:
        rewrite.outcomes[output.key] = decision.outcome
        if decision.text is not None:
            output.text.write(decision.text)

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
