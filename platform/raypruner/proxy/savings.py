"""What pruning saved on each request: the bill that the provider reported, against the one without pruning."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import cast

import httpx
from cachetools import LRUCache

from raypruner.apis.conversation import Output
from raypruner.apis.usage import UsageReader
from raypruner.logs.kinds import only_reads
from raypruner.logs.task import requests_of
from raypruner.logs.usage import Usage
from raypruner.proxy.ledger import StoredMemory
from raypruner.proxy.savings_log import (
    Amounts,
    EditRecord,
    OutputRecord,
    RequestRecord,
    RunSavings,
    day_totals,
    write_record,
)
from raypruner.proxy.store import Store, StoreError
from raypruner.proxy.totals import Totals
from raypruner.pruning.cache import PromptTokens, split_prompt
from raypruner.pruning.policy import Rewrite
from raypruner.pruning.prices import MOST_DENSITY, PriceSettings, prices_for, tariff_of
from raypruner.pruning.shown import Earlier, wording
from raypruner.text.lines import split_lines

logger = logging.getLogger(__name__)
_MOST_WAITING, _MOST_COMPRESSED_BYTES, _SHOWN_CHARS = 64, 4 * 2**20, 200
# A message's place among the prompt's tokens is an estimate, so a cache hit that ends this near it has reached it.
_NEAR = 0.9
# An agent that follows a marker often reads a few lines around its range too.
_MOSTLY = 0.8
# The console says that a run is not being pruned once it has had this many outputs.
_OUTPUTS_TO_WARN = 5


class Savings:
    """The counter records each request on a thread of its own. While its queue is full, requests go uncounted."""

    def __init__(self, prices: PriceSettings, totals: Totals, store: Store) -> None:
        self._prices, self._totals, self._store = prices, totals, store
        self._thread, self._room = ThreadPoolExecutor(1), threading.Semaphore(_MOST_WAITING)
        self._unpruned_runs: LRUCache[str, RunSavings | None] = LRUCache(256)
        self._warned: LRUCache[tuple[str, str], bool] = LRUCache(1024)
        self._rereads: LRUCache[str, bool] = LRUCache(4096)

    def watch(self, answer: httpx.Response, rewrite: Rewrite | None, reason: str, launch: str | None) -> None:
        """Count the request once its answer has been passed on. `reason` says why there is no rewrite."""
        if not answer.is_success:
            self.count(rewrite, f"status_{answer.status_code}", launch)
        elif not rewrite:
            self.count(None, reason, launch)
        else:
            answer.stream = _MeteredStream(answer, lambda usage: self.count(rewrite, "", launch, usage))

    def count(
        self,
        rewrite: Rewrite | None,
        problem: str = "",
        launch: str | None = None,
        usage: Callable[[], Usage | None] = lambda: None,
    ) -> None:
        """`launch` is the tag that `raypruner run` gave the request. One with a `problem` is billed nothing."""
        if self._room.acquire(blocking=False):
            self._thread.submit(self._count, time.time(), rewrite, problem, launch, usage)
        else:
            self._totals.add({"uncounted_requests": 1})

    def flush(self) -> None:
        """Wait until the requests so far are in the store."""
        self._thread.submit(lambda: None).result()

    def _count(
        self, now: float, rewrite: Rewrite | None, problem: str, launch: str | None, usage: Callable[[], Usage | None]
    ) -> None:
        try:
            run = launch or (rewrite.conversation.run if rewrite else f"unread-{time.strftime('%Y%m%d')}")
            record = RequestRecord(time=now, run=run, problem=problem)
            if rewrite and not problem:
                self._measure(record, rewrite, usage())
            self._warn(record)
            with contextlib.suppress(StoreError):  # the totals wait for the store, and still hold this request
                write_record(self._store, record)
        except Exception as error:
            logger.error("counting savings failed with %s", type(error).__name__)
        finally:
            self._room.release()

    def _fetched(self, rewrite: Rewrite) -> set[str]:
        """Return the keys of the outputs that only bring hidden lines back."""
        for output in rewrite.conversation.outputs:
            if not output.turns_since and _follows_a_marker(output, rewrite):
                self._rereads[output.key] = True
        return {key for key, outcome in rewrite.outcomes.items() if outcome == "fetched" or self._rereads.get(key)}

    def _measure(self, record: RequestRecord, rewrite: Rewrite, usage: Usage | None) -> None:
        conversation, fetched = rewrite.conversation, self._fetched(rewrite)
        prices, (billed, whole) = prices_for(conversation.model, self._prices), _prompt_tokens(rewrite, usage, fetched)
        record.model, record.outputs = _printable(conversation.model), list(_new_outputs(rewrite, fetched))
        record.task = _printable(next(requests_of(conversation.messages), ""))
        if conversation.server_keeps_history and not conversation.outputs:
            record.problem = "stateful"
        elif not conversation.messages:
            record.problem = "no_messages"
        prices, output = (prices.for_lifetimes(usage), usage.output) if usage else (prices, 0)
        # A turn that only fetched hidden lines would not have happened without pruning.
        newest = {output.key for output in conversation.outputs if not output.turns_since}
        is_extra = bool(newest and newest <= fetched and rewrite.pruned())
        whole = PromptTokens(0, 0, 0) if is_extra else whole
        cost = prices.of(*billed, output)
        record.amounts = Amounts(
            requests=1,
            tokens=sum(billed),
            tokens_saved=sum(whole) - sum(billed),
            cost=cost,
            cost_saved=prices.of(*whole, 0 if is_extra else output) - cost,
            estimated=float(usage is None),
            unpriced=float(not tariff_of(conversation.model).listed and self._prices.input is None),
        )
        for name, tokens in (("sent", whole), ("passed_on", billed)):
            plain_tokens = prices.of(*tokens) / (prices.of(1, 0, 0) or 1)
            self._totals.add({f"prompt_tokens/{name}": sum(tokens), f"prompt_cost/{name}": plain_tokens})
        self._totals.add(day_totals(record))
        self._totals.save()

    def _warn(self, record: RequestRecord) -> None:
        """Say once for each run and cause that requests are not understood, or that nothing is being pruned."""
        run = self._unpruned_runs.setdefault(record.run, RunSavings(record.run, record.time))
        alone = RunSavings(record.run, record.time)
        alone.add(record)
        is_side_call = record.problem == "unknown_route" and (not run or run.amounts.requests)
        warnings = {} if is_side_call else {record.problem: alone.trouble()}
        if run:
            run.add(record)
            if len(run.outputs) >= _OUTPUTS_TO_WARN or not run.why_nothing():
                warnings["nothing"] = run.why_nothing() and f"nothing has been pruned so far: {run.why_nothing()}"
                self._unpruned_runs[record.run] = None
        for cause, warning in warnings.items():
            if warning and (record.run, cause) not in self._warned:
                self._warned[record.run, cause] = True
                logger.warning("run %s: %s", record.run, warning)


class _MeteredStream(httpx.AsyncByteStream):
    """The stream passes an answer's bytes on as they come, and reads the usage in them."""

    def __init__(self, answer: httpx.Response, done: Callable[[Callable[[], Usage | None]], None]) -> None:
        self._stream, self._headers = cast(httpx.AsyncByteStream, answer.stream), answer.headers
        self._reader, self._done = UsageReader(answer.headers.get("content-type", "")), done
        self._compressed = bytearray() if answer.headers.get("content-encoding", "identity") != "identity" else None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            if self._compressed is None:
                self._reader.feed(chunk)
            elif len(self._compressed) < _MOST_COMPRESSED_BYTES:
                self._compressed += chunk
            yield chunk

    async def aclose(self) -> None:
        self._done(self._usage)
        await self._stream.aclose()

    def _usage(self) -> Usage | None:
        if self._compressed:
            with contextlib.suppress(httpx.DecodingError):
                self._reader.feed(httpx.Response(200, headers=self._headers, content=bytes(self._compressed)).content)
        return self._reader.usage()


def _prompt_tokens(rewrite: Rewrite, usage: Usage | None, fetched: set[str]) -> tuple[PromptTokens, PromptTokens]:
    """Return the prompt's tokens as they were billed, and as they would have been without pruning."""
    conversation, tariff = rewrite.conversation, tariff_of(rewrite.conversation.model)
    chars = [len(message.text()) for message in conversation.messages_now()]
    removed = [len(message.text()) - left for message, left in zip(conversation.messages, chars, strict=True)]
    starts = list(accumulate(chars, initial=len(json.dumps(conversation.body.get("tools") or ""))))
    # Without pruning, the cache holds the request before, which ends at the model's last turn.
    last_turn = conversation.turn_starts[-1] if conversation.turn_starts else 0
    changed = (one.index for one in rewrite.decided if one.turns_since and removed[one.index])
    unchanged = min(changed, default=last_turn)
    if usage:
        billed = PromptTokens(usage.input, usage.cache_read, usage.cache_write)
    else:
        total, read = (starts[place] / tariff.chars_per_token for place in (-1, unchanged))
        billed = split_prompt(tariff.cache or "breakpoints", round(total), round(read) if last_turn else 0)
    if not any(removed):
        return billed, billed

    for output in conversation.outputs:
        if output.key in fetched:  # without pruning the prompt would not hold it
            removed[output.index] -= len(output.step.output)
    scale = sum(billed) / starts[-1]
    density = min(scale, MOST_DENSITY / tariff.chars_per_token)
    reached = [place for place in range(last_turn) if _NEAR * scale * starts[place] <= billed.read > 0]
    read = billed.read
    if unchanged in reached:  # the cache was warm up to the output that this request changed
        read, reached = max(read, scale * starts[last_turn]), list(range(last_turn))
    read += density * sum(removed[place] for place in reached)
    total = sum(billed) + density * sum(removed)
    marked = total - billed.uncached if rewrite.on_arrival else total
    return billed, split_prompt("breakpoints" if billed.written else "automatic", total, min(read, total), marked)


def _follows_a_marker(output: Output, rewrite: Rewrite) -> bool:
    """Tell whether a call reads little else than hidden lines, or reads a pruned output again unchanged."""
    pruned = [one for one in rewrite.pruned() if one.turns_since]
    if not (pruned and only_reads(output.step.call)) or rewrite.decisions[output.key].outcome == "too_large":
        return False
    lines = set(filter(None, map(wording, split_lines(output.step.output))))
    views = (Earlier(one.key, "", one.step, rewrite.decisions[one.key]).view() for one in pruned)
    hidden = set().union(*(lines & view.hidden for view in views))
    is_unchanged = any(one.step.output == output.step.output for one in pruned)
    return bool(hidden) and (is_unchanged or len(hidden) >= _MOSTLY * len(lines))


def _new_outputs(rewrite: Rewrite, fetched: set[str]) -> Iterator[OutputRecord]:
    decided = {output.key for output in rewrite.decided}
    caller = rewrite.memory.caller if isinstance(rewrite.memory, StoredMemory) else None
    for output in rewrite.conversation.outputs:
        if (decision := rewrite.decisions.get(output.key)) and (output.key in decided or not output.turns_since):
            step, edits = output.step, decision.edits
            yield OutputRecord(
                key=output.key,
                outcome="fetched" if output.key in fetched and not edits else decision.outcome,
                call=_printable(f"{step.call.name} {step.call.argument_text()}"),
                chars=len(step.output),
                removed_chars=len(step.output) - len(decision.apply(step.output)),
                edits=[EditRecord(one.start, one.stop, _storable(one.text), bool(one.source)) for one in edits],
                caller=caller if caller and edits else "",
            )


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text[:_SHOWN_CHARS])


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON cannot hold a lone surrogate
