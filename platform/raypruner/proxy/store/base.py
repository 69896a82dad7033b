"""A key-value store that is bounded in size and age."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import Field

from raypruner.support.errors import UserError, redact
from raypruner.support.settings import Settings
from raypruner.support.storage import user_folder

FORMAT_VERSION = 2
# Decisions last: without one, a run that is resumed after any time would send other bytes than before.
LASTING_PREFIXES = ("choice:", "decision:")
_EVICTED_AT_ONCE = 16
_FULL = "the store is full of what live runs use"


def _default_url() -> str:
    return os.environ.get("RAYPRUNER_STORE") or str(user_folder() / "store.db")


class StoreSettings(Settings):
    url: str = Field(default_factory=_default_url, repr=False)
    max_mb: float = Field(default=1024, gt=0)
    max_days: float = Field(default=7, gt=0)
    live_hours: float = Field(default=24, ge=0)

    def is_redis(self) -> bool:
        return self.url.startswith(("redis://", "rediss://", "unix://"))

    def path(self) -> Path:
        if "://" in self.url:
            raise UserError(f"store.url: {redact(self.url)} is neither a file nor redis://")
        return Path(self.url).expanduser().absolute()


class StoreError(Exception):
    """The store cannot be reached, read or written."""


class StoreFull(StoreError):
    pass


class Store(ABC):
    """A store is safe to use from several threads. Any method may raise StoreError."""

    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings

    def add(self, key: str, value: bytes) -> bytes | None:
        """Write the value, or return the one that was there first. What live runs use is never evicted for it."""
        if self._make_room(len(value)):
            return self._add(key, value)
        if (first := self.get([key]).get(key)) is None:
            raise StoreFull(_FULL)
        return first

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Write all entries or none, over any that are there. Even a full store lets an entry be replaced."""
        has_room = not entries or self._make_room(sum(map(len, entries.values())))
        if not has_room and len(self.touch(list(entries))) < len(entries):
            raise StoreFull(_FULL)
        if entries:
            self._put(entries)

    def expire(self) -> None:
        """Delete what has not been used for `max_days`, except decisions."""
        while self._evict(time.time() - 86400 * self.settings.max_days, lasting=False):
            pass

    def _make_room(self, size: int) -> bool:
        idle_since, limit = time.time() - 3600 * self.settings.live_hours, self.settings.max_mb * 2**20
        while self.size() + size > limit:
            if size > limit or not (self._evict(idle_since, lasting=False) or self._evict(idle_since, lasting=True)):
                return False
        return True

    def _evict(self, unused_since: float, lasting: bool) -> bool:
        self.delete(keys := self._oldest(unused_since, _EVICTED_AT_ONCE, lasting))
        return bool(keys)

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise UserError(f"store.url: {redact(self.settings.url)} needs a newer raypruner")

    @abstractmethod
    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the entries that exist, and mark them as used if the store can be written."""

    @abstractmethod
    def touch(self, keys: Sequence[str]) -> set[str]:
        """Return the keys that exist, and mark them as used."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def keys(self, prefix: str) -> list[str]:
        """List the keys with this prefix, the last used first."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def increase(self, amounts: Mapping[str, float]) -> None:
        """Add to the totals, which never expire."""

    @abstractmethod
    def totals(self) -> dict[str, float]: ...

    @abstractmethod
    def check(self) -> None:
        """Raise StoreError if the store is away or corrupt."""

    @abstractmethod
    def _add(self, key: str, value: bytes) -> bytes | None: ...

    @abstractmethod
    def _put(self, entries: Mapping[str, bytes]) -> None: ...

    @abstractmethod
    def _oldest(self, unused_since: float, count: int, lasting: bool) -> list[str]: ...
