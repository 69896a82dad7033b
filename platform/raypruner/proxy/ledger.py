"""The store's entries: decisions, the readings that wait for one, and originals."""

import contextlib
import io
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from cachetools import LRUCache

from raypruner.apis.conversation import Output
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.proxy.store import Store, StoreError, StoreFull
from raypruner.pruning.memory import Decision, Edit, Memory
from raypruner.pruning.originals import Originals
from raypruner.pruning.shown import own_numbers
from raypruner.support.digest import digest
from raypruner.text.lines import split_lines

_REMEMBERED_CHARS = 4 * 2**20
_CALL_CHARS = 200


@dataclass(frozen=True)
class Scored:
    head: str
    reading: Reading


class Ledger:
    """A decision's name holds the hash of its whole output, so only someone who has that text can reach it.

    The name holds no caller, since agents renew their tokens in the middle of a run. Originals are filed by caller.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.files = store, Originals()
        self._lock = threading.Lock()
        # These keep the bytes of live runs while the store is away.
        self._remembered: LRUCache[str, Decision] = LRUCache(_REMEMBERED_CHARS, _size_of)

    def tidy(self) -> None:
        self.files.expire(self.store.settings.max_days, self.store.settings.max_mb)

    def reading(self, key: str) -> Scored | str | None:
        """Return the reading, or a string that says why there will be none."""
        if (value := self.store.get([f"reading:{key}"]).get(f"reading:{key}")) is None:
            return None
        label, _, array = value.partition(b"\n")
        return Scored(label.decode(), np.load(io.BytesIO(array))) if array else label.decode()

    def keep_reading(self, key: str, scored: Scored | str) -> None:
        value = io.BytesIO()
        value.write(f"{scored if isinstance(scored, str) else scored.head}\n".encode())
        if isinstance(scored, Scored):
            np.save(value, scored.reading)
        self.store.put({f"reading:{key}": value.getvalue()})

    def keep_originals(self, caller: str, steps: Mapping[str, Step], by_own_numbers: bool = False) -> None:
        """Store each output's text. `by_own_numbers` says that its markers give a file's own line numbers."""
        names = {f"original:{caller}:{digest(step.call.id)}:{key}": key for key, step in steps.items()}
        for name in names.keys() - self.store.touch(list(names)):
            step = steps[names[name]]
            call = f"{step.call.name} {step.call.argument_text()}"[:_CALL_CHARS]
            original: dict[str, Any] = {"id": names[name], "call_id": step.call.id, "call": call, "text": step.output}
            if by_own_numbers and any(numbers := own_numbers(step)):
                original["numbers"] = numbers
            self.store.add(name, json.dumps(original).encode())

    def originals(self, caller: str, wanted: str | None, limit: int) -> list[dict[str, Any]]:
        """Return the caller's originals, last used first: all, or those with the `wanted` id or call id."""
        names = self.store.keys(f"original:{caller}:")
        if wanted is not None:
            either = {wanted, digest(wanted)}
            names = [name for name in names if either.intersection(name.split(":")[2:])]
        found = self.store.get(names[:limit])
        return [json.loads(found[name]) for name in names[:limit] if name in found]

    def remember(self, decisions: Mapping[str, Decision], wanted: Sequence[str] = ()) -> dict[str, Decision]:
        """Keep these decisions in this process too, and return the `wanted` ones that it has."""
        with self._lock:
            changed = {name: one for name, one in decisions.items() if self._remembered.get(name) is not one}
            with contextlib.suppress(ValueError):  # larger than the whole cache
                self._remembered.update(changed)
            return {name: self._remembered[name] for name in wanted if name in self._remembered}


class StoredMemory(Memory):
    """The policy's memory for one request. With a `caller`, nothing is pruned unless its original is stored."""

    def __init__(self, ledger: Ledger, caller: str | None) -> None:
        self._ledger, self._store, self.caller = ledger, ledger.store, caller

    def get(self, names: Sequence[str]) -> Mapping[str, Decision]:
        found = {name: _decode(value) for name, value in self._stored("choice:", names).items()}
        return self._ledger.remember(found, [name for name in names if name not in found]) | found

    def add(self, name: str, decision: Decision, output: Output) -> Decision:
        try:
            self.keep_originals([output] if decision.edits else [])
            if first := self._store.add(f"choice:{name}", _encode(decision)):
                decision = _decode(first)
        except StoreError as error:
            decision = Decision(store_reason(error)) if decision.edits else decision
        self._ledger.remember({name: decision})
        return decision

    def put(self, decisions: Mapping[str, Decision]) -> None:
        self._ledger.remember(decisions)
        with contextlib.suppress(StoreError):
            self._store.put({f"choice:{name}": _encode(decision) for name, decision in decisions.items()})

    def of_format_1(self, outputs: Sequence[Output]) -> Mapping[str, Decision]:
        lengths, found = {output.key: len(output.step.output) for output in outputs}, {}
        for key, value in self._stored("decision:", list(lengths) if self.available else []).items():
            old = json.loads(value)  # it holds the whole pruned text
            found[key] = Decision(old["outcome"], (Edit(0, lengths[key], old["text"]),) if old.get("text") else ())
        return self._ledger.remember(found, list(lengths)) | found

    def keep_originals(self, outputs: Sequence[Output]) -> None:
        if self.caller is not None:
            self._ledger.keep_originals(self.caller, {one.key: one.step for one in outputs}, by_own_numbers=True)

    def _stored(self, prefix: str, names: Sequence[str]) -> dict[str, bytes]:
        try:
            stored = self._store.get([prefix + name for name in names])
        except StoreError:
            stored, self.available = {}, False
        return {key.removeprefix(prefix): value for key, value in stored.items()}


def numbered_lines(original: Mapping[str, Any]) -> list[tuple[int, str]]:
    """Return the lines of a stored original, each with the number by which its markers know it."""
    lines = split_lines(original["text"])
    numbers = original.get("numbers") or range(1, len(lines) + 1)
    return [(number, line) for number, line in zip(numbers, lines, strict=True) if number]


def store_reason(error: StoreError) -> str:
    return "store_full" if isinstance(error, StoreFull) else "store_error"


def _encode(decision: Decision) -> bytes:
    return json.dumps({name: value for name, value in vars(decision).items() if value}).encode()


@lru_cache(maxsize=1024)
def _decode(value: bytes) -> Decision:
    fields = json.loads(value)
    return Decision(**fields | {"edits": tuple(Edit(*edit) for edit in fields.get("edits", ()))})


def _size_of(decision: Decision) -> int:
    return 400 + sum(200 + len(edit.text) for edit in decision.edits)
