"""The store in Redis, for replicas on several machines."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from raypruner.proxy.store.base import FORMAT_VERSION, LASTING_PREFIXES, Store, StoreError, StoreSettings
from raypruner.support.errors import UserError, redact, summary

# Two sorted sets hold the times of last use: one for the entries that expire, and one for those that last.
_ENTRIES, _SIZE, _USED, _LASTING = (f"raypruner:{name}" for name in ("entries", "size", "used", "used_lasting"))
_TOTALS, _VERSION = "raypruner:totals", "raypruner:format_version"
# Redis itself spends about this much on an entry.
_OVERHEAD_BYTES = 300
_ADD = f"""
    redis.call('ZADD', KEYS[3], ARGV[3], ARGV[1])
    if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 0 then return redis.call('HGET', KEYS[1], ARGV[1]) end
    redis.call('INCRBY', KEYS[2], #ARGV[2] + {_OVERHEAD_BYTES})
"""
_DELETE = f"""
    for _, key in ipairs(ARGV) do
        local size = redis.call('HSTRLEN', KEYS[1], key) + {_OVERHEAD_BYTES}
        if redis.call('HDEL', KEYS[1], key) == 1 then redis.call('DECRBY', KEYS[2], size) end
        redis.call('ZREM', KEYS[3], key)
        redis.call('ZREM', KEYS[4], key)
    end
"""
_DELETE_KEYS = (_ENTRIES, _SIZE, _USED, _LASTING)


class RedisStore(Store):
    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings)
        try:
            # A request waits for these calls, and goes on without them. One retry replaces a stale connection.
            retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
            self._redis: Any = redis.from_url(settings.url, socket_timeout=1, socket_connect_timeout=1, retry=retry)
            self._check_version(version := int(self._redis.get(_VERSION) or 1))
            if version < FORMAT_VERSION:
                self._upgrade()
        except (redis.RedisError, ValueError) as error:
            raise UserError(f"store.url: cannot use {redact(settings.url)}: {summary(error)}") from None
        self._add_script, self._delete_script = map(self._redis.register_script, (_ADD, _DELETE))

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        values = self._use(keys, self._redis.pipeline(transaction=False).hmget(_ENTRIES, keys))[0] if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    def touch(self, keys: Sequence[str]) -> set[str]:
        reads = self._redis.pipeline(transaction=False)
        for key in keys:
            reads.hexists(_ENTRIES, key)
        return {key for key, exists in zip(keys, self._use(keys, reads), strict=True) if exists}

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            with _as_store_error():
                self._delete_script(_DELETE_KEYS, keys)

    def keys(self, prefix: str) -> list[str]:
        with _as_store_error():
            used = dict(one for name in (_USED, _LASTING) for one in self._redis.zscan_iter(name, f"{prefix}*", 10_000))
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

    def check(self) -> None:
        """Each command fails if its key holds another type."""
        with _as_store_error(), self._redis.pipeline(transaction=False) as batch:
            batch.hlen(_ENTRIES).hlen(_TOTALS).zcard(_USED).zcard(_LASTING).strlen(_SIZE).execute()

    def _add(self, key: str, value: bytes) -> bytes | None:
        with _as_store_error():
            return self._add_script((_ENTRIES, _SIZE, _times_of(key)), [key, value, time.time()])

    def _put(self, entries: Mapping[str, bytes]) -> None:
        with _as_store_error(), self._redis.pipeline() as transaction:
            # A Redis that is out of memory refuses a plain write, and with it the whole transaction.
            transaction.set(_VERSION, FORMAT_VERSION, nx=True)
            self._delete_script(_DELETE_KEYS, list(entries), transaction)
            for key, value in entries.items():
                self._add_script((_ENTRIES, _SIZE, _times_of(key)), [key, value, time.time()], transaction)
            transaction.execute()

    def _oldest(self, unused_since: float, count: int, lasting: bool) -> list[str]:
        with _as_store_error():
            keys = self._redis.zrangebyscore(_LASTING if lasting else _USED, "-inf", unused_since, 0, count)
        return [key.decode() for key in keys]

    def _use(self, keys: Sequence[str], reads: Any) -> list[Any]:
        """Run a pipeline of reads, and mark the keys as used in the same round trip."""
        count = len(reads)
        for name in set(map(_times_of, keys)):
            reads.zadd(name, dict.fromkeys(keys, time.time()), xx=True)
        with _as_store_error():
            # A Redis whose memory or disk is full refuses the marks, which must not fail the reads.
            answers = reads.execute(raise_on_error=False)[:count]
            if failure := next((one for one in answers if isinstance(one, redis.RedisError)), None):
                raise failure
        return answers

    def _upgrade(self) -> None:
        """Version 1 kept the decisions among what expires."""
        with suppress(redis.ResponseError):  # a full Redis still reads as it is
            for key, used in self._redis.zscan_iter(_USED, "decision:*", 10_000):
                self._redis.pipeline().zadd(_LASTING, {key: used}).zrem(_USED, key).execute()
            self._redis.set(_VERSION, FORMAT_VERSION)


def _times_of(key: str) -> str:
    return _LASTING if key.startswith(LASTING_PREFIXES) else _USED


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StoreError(summary(error)) from None
