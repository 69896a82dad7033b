"""A key-value store in which the first writer wins, bounded in size and age."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import Field

from raypruner.support.errors import UserError, redact
from raypruner.support.settings import Settings
from raypruner.support.storage import user_folder

FORMAT_VERSION = 1
_EVICTED_AT_ONCE = 16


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
        idle_since = time.time() - 3600 * self.settings.live_hours
        while self.size() + len(value) > self.settings.max_mb * 2**20:
            if not self._evict(idle_since):
                if (first := self.get([key]).get(key)) is None:
                    raise StoreFull("the store is full of what live runs use")
                return first
        return self._add(key, value)

    def expire(self) -> None:
        while self._evict(time.time() - 86400 * self.settings.max_days):
            pass

    def _evict(self, unused_since: float) -> bool:
        self.delete(keys := self._oldest(unused_since, _EVICTED_AT_ONCE))
        return bool(keys)

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise UserError(f"store.url: {redact(self.settings.url)} needs a newer raypruner")

    @abstractmethod
    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the entries that exist, and mark them as used."""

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
    def _add(self, key: str, value: bytes) -> bytes | None: ...

    @abstractmethod
    def _oldest(self, unused_since: float, count: int) -> list[str]: ...
