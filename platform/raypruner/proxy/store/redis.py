"""The store in Redis, for replicas on several machines."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from raypruner.proxy.store.base import FORMAT_VERSION, Store, StoreError, StoreSettings
from raypruner.support.errors import UserError, redact, summary

_KEYS = _ENTRIES, _USED, _SIZE = "raypruner:entries", "raypruner:used", "raypruner:size"
_TOTALS, _VERSION = "raypruner:totals", "raypruner:format_version"
# What Redis itself spends on an entry, about.
_OVERHEAD_BYTES = 300
_ADD = f"""
    redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])
    if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 0 then return redis.call('HGET', KEYS[1], ARGV[1]) end
    redis.call('INCRBY', KEYS[3], #ARGV[2] + {_OVERHEAD_BYTES})
"""
_DELETE = f"""
    for _, key in ipairs(ARGV) do
        local size = redis.call('HSTRLEN', KEYS[1], key) + {_OVERHEAD_BYTES}
        if redis.call('HDEL', KEYS[1], key) == 1 then redis.call('DECRBY', KEYS[3], size) end
        redis.call('ZREM', KEYS[2], key)
    end
"""


class RedisStore(Store):
    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings)
        try:
            # A request waits for these calls, and goes on without them. One retry replaces a stale connection.
            retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
            self._redis: Any = redis.from_url(settings.url, socket_timeout=1, socket_connect_timeout=1, retry=retry)
            self._redis.setnx(_VERSION, FORMAT_VERSION)
            self._check_version(int(self._redis.get(_VERSION) or FORMAT_VERSION))
        except (redis.RedisError, ValueError) as error:
            raise UserError(f"store.url: cannot use {redact(settings.url)}: {summary(error)}") from None
        self._add_script, self._delete_script = map(self._redis.register_script, (_ADD, _DELETE))

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._use(keys, "hmget", _ENTRIES)

    def touch(self, keys: Sequence[str]) -> set[str]:
        return set(self._use(keys, "zmscore", _USED))

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            with _as_store_error():
                self._delete_script(_KEYS, keys)

    def keys(self, prefix: str) -> list[str]:
        with _as_store_error():
            used = dict(self._redis.zscan_iter(_USED, f"{prefix}*", count=10_000))
        return [key.decode() for key in sorted(used, key=used.__getitem__, reverse=True)]

    def size(self) -> int:
        with _as_store_error():
            return int(self._redis.get(_SIZE) or 0)

    def increase(self, amounts: Mapping[str, float]) -> None:
        with _as_store_error(), self._redis.pipeline() as batch:
            for name, amount in amounts.items():
                batch.hincrbyfloat(_TOTALS, name, amount)
            batch.execute()

    def totals(self) -> dict[str, float]:
        with _as_store_error():
            return {name.decode(): float(amount) for name, amount in self._redis.hgetall(_TOTALS).items()}

    def _add(self, key: str, value: bytes) -> bytes | None:
        with _as_store_error():
            return self._add_script(_KEYS, [key, value, time.time()])

    def _oldest(self, unused_since: float, count: int) -> list[str]:
        with _as_store_error():
            return [key.decode() for key in self._redis.zrangebyscore(_USED, "-inf", unused_since, 0, count)]

    def _use(self, keys: Sequence[str], command: str, name: str) -> dict[str, Any]:
        if not keys:
            return {}
        with _as_store_error(), self._redis.pipeline(transaction=False) as batch:
            getattr(batch, command)(name, keys)
            values, _ = batch.zadd(_USED, dict.fromkeys(keys, time.time()), xx=True).execute()
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StoreError(summary(error)) from None
