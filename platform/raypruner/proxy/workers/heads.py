"""The head that is being served, and swapping it."""

import hashlib
import json
import logging
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import Store
from raypruner.pruning.pruner import Pruner
from raypruner.support.errors import UserError, redact, require
from raypruner.tracking.prune_settings import PruneSettings

logger = logging.getLogger(__name__)
# The previous head stays loaded, to decide on the outputs that it has read.
HEADS_KEPT = 2
_LONGEST_RETRY_S = 60


@dataclass(frozen=True)
class NamedHead:
    id: str
    saved: SavedHead = field(repr=False)
    reference: str | None

    @classmethod
    def load(cls, settings: PruneSettings) -> Self:
        saved, hashed = settings.saved_head(), hashlib.sha256()
        with tempfile.TemporaryDirectory() as scratch:
            saved.save(Path(scratch))
            for path in sorted(Path(scratch).iterdir()):
                hashed.update(path.read_bytes())
        return cls(hashed.hexdigest()[:12], saved, settings.head)

    def describe(self) -> dict[str, str]:
        backbone = self.saved.backbone.model if self.saved.backbone else "none"
        return {"id": self.id, "head": redact(self.reference or "default"), "backbone": backbone}


def quick_pruner(head: NamedHead, settings: ServeSettings) -> Pruner:
    """Make a pruner without an engine, which decides on the readings of workers."""
    return Pruner(head.saved.with_verified_backbone().scorer(), settings.guards, settings.target())


class Heads:
    """The heads of one gateway. Gateways learn of a swap through the store, under the id of their common launch."""

    def __init__(self, head: NamedHead, settings: ServeSettings, store: Store, launch: str) -> None:
        self._settings, self._store, self._key = settings, store, f"head:{launch}"
        self._pruners: dict[str, Pruner] = {}
        self._followed: bytes | None = None
        self._lock, self._retry_at, self._retry_s = threading.Lock(), 0.0, 0.0
        self._use(head, quick_pruner(head, settings))

    def pruner(self) -> Pruner:
        return self._pruners[self.current.id]

    def pruner_of(self, head_id: str) -> Pruner | None:
        return self._pruners.get(head_id)

    def load(self, reference: str) -> tuple[NamedHead, Pruner]:
        head = NamedHead.load(self._settings.model_copy(update={"head": reference}))
        return head, quick_pruner(head, self._settings)

    def swap(self, head: NamedHead, pruner: Pruner) -> None:
        with self._lock:
            self._store.delete([self._key])
            self._store.add(self._key, notice := json.dumps([head.id, head.reference]).encode())
            self._followed = notice
            self._use(head, pruner)

    def follow(self) -> None:
        """Take up a swap that another gateway has made. One that fails to load is tried again, ever more rarely."""
        with self._lock:
            notice = self._store.get([self._key]).get(self._key)
            if not notice or notice == self._followed or time.monotonic() < self._retry_at:
                return
            head_id, reference = json.loads(notice)
            try:
                head, pruner = self.load(reference)
                require(head.id == head_id, f"{redact(reference)} has changed since")
            except (UserError, ValueError) as error:
                logger.error("this gateway keeps its head for now: %s", error)
                self._retry_at = time.monotonic() + self._retry_s
                self._retry_s = min(2 * self._retry_s + 0.5, _LONGEST_RETRY_S)
            else:
                self._followed, self._retry_s = notice, 0.0
                self._use(head, pruner)

    def _use(self, head: NamedHead, pruner: Pruner) -> None:
        others = [item for item in self._pruners.items() if item[0] != head.id]
        self._pruners = dict([*others, (head.id, pruner)][-HEADS_KEPT:])
        self.current = head
