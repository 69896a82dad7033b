"""The store's entries: decisions, the readings that wait for one, and originals."""

import contextlib
import io
import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache

from raypruner.apis.conversation import Output
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.proxy.store import Store, StoreError, StoreFull
from raypruner.pruning.policy import Decision, Memory
from raypruner.support.digest import digest

_REMEMBERED_CHARS = 16 * 2**20
_CALL_CHARS = 200


@dataclass(frozen=True)
class Scored:
    head: str
    reading: Reading


class Ledger:
    """A decision's key holds the hash of its whole output, so only who has that text can reach it.

    It holds no caller: agents renew their tokens in the middle of a run. Originals are filed by caller.
    """

    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, threading.Lock()
        # Keeps the bytes of live runs while the store is away.
        self._remembered: LRUCache[str, Decision] = LRUCache(_REMEMBERED_CHARS, lambda one: 400 + len(one.text or ""))

    def take_back(self, keys: Iterable[str], outcome: str) -> None:
        """Leave these outputs whole after all. No model may have been given their pruned text."""
        for key in keys:
            self.remember({key: Decision(outcome)})
            with contextlib.suppress(StoreError):
                self.store.delete([f"decision:{key}"])
                self.store.add(f"decision:{key}", _encode({"outcome": outcome}))

    def has_reading(self, key: str) -> bool:
        return bool(self.store.touch([f"reading:{key}"]))

    def reading(self, key: str) -> Scored | str | None:
        """Returns the reading, or a string that says why there will be none."""
        if (value := self.store.get([f"reading:{key}"]).get(f"reading:{key}")) is None:
            return None
        label, _, array = value.partition(b"\n")
        return Scored(label.decode(), np.load(io.BytesIO(array))) if array else label.decode()

    def keep_reading(self, key: str, scored: Scored | str) -> None:
        value = io.BytesIO()
        value.write(f"{scored if isinstance(scored, str) else scored.head}\n".encode())
        if isinstance(scored, Scored):
            np.save(value, scored.reading)
        self.store.add(f"reading:{key}", value.getvalue())

    def keep_originals(self, caller: str, steps: Mapping[str, Step]) -> None:
        """Store each output's original text. One that is there already counts as used."""
        names = {f"original:{caller}:{digest(step.call.id)}:{key}": key for key, step in steps.items()}
        for name in names.keys() - self.store.touch(list(names)):
            step = steps[names[name]]
            call = f"{step.call.name} {step.call.argument_text()}"[:_CALL_CHARS]
            self.store.add(
                name, _encode({"id": names[name], "call_id": step.call.id, "call": call, "text": step.output})
            )

    def originals(self, caller: str, wanted: str | None, limit: int) -> list[dict[str, Any]]:
        """Returns the caller's originals, last used first: all, or those with the `wanted` id or call id."""
        names = self.store.keys(f"original:{caller}:")
        if wanted is not None:
            either = {wanted, digest(wanted)}
            names = [name for name in names if either.intersection(name.split(":")[2:])]
        found = self.store.get(names[:limit])
        return [json.loads(found[name]) for name in names[:limit] if name in found]

    def remembered(self, keys: Sequence[str]) -> dict[str, Decision]:
        with self._lock:
            return {key: self._remembered[key] for key in keys if key in self._remembered}

    def remember(self, decisions: Mapping[str, Decision]) -> None:
        with self._lock, contextlib.suppress(ValueError):  # larger than the whole cache
            self._remembered.update(decisions)


class StoredMemory(Memory):
    """The policy's memory for one request of one caller."""

    def __init__(self, ledger: Ledger, caller: str) -> None:
        self._ledger, self._store, self.caller = ledger, ledger.store, caller

    def recall(self, keys: Sequence[str]) -> dict[str, Decision]:
        try:
            stored = self._store.get([f"decision:{key}" for key in keys])
        except StoreError:
            stored, self.available = {}, False
        found = {name.removeprefix("decision:"): Decision(**json.loads(value)) for name, value in stored.items()}
        self._ledger.remember(found)
        return self._ledger.remembered(keys) | found

    def record(self, output: Output, decision: Decision) -> Decision:
        """Nothing is pruned unless its original is kept."""
        try:
            if decision.text is not None:
                self._ledger.keep_originals(self.caller, {output.key: output.step})
            if first := self._store.add(f"decision:{output.key}", _encode(vars(decision))):
                decision = Decision(**json.loads(first))
        except StoreError as error:
            decision, self.available = Decision(store_reason(error)), False
        with contextlib.suppress(StoreError):
            self._store.delete([f"reading:{output.key}"])
        self._ledger.remember({output.key: decision})
        return decision


def store_reason(error: StoreError) -> str:
    return "store_full" if isinstance(error, StoreFull) else "store_error"


def _encode(value: object) -> bytes:
    return json.dumps(value).encode()
