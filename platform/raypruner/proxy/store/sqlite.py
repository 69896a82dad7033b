"""The store as a file that only its owner can read, for replicas on one machine."""

import contextlib
import json
import sqlite3
import stat
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from filelock import FileLock

from raypruner.proxy.store.base import FORMAT_VERSION, LASTING_PREFIXES, Store, StoreError, StoreSettings
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import make_private, user_folder

_APPLICATION_ID = int.from_bytes(b"rprn")
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE entries (key TEXT PRIMARY KEY, used REAL NOT NULL, value BLOB NOT NULL);
    CREATE INDEX by_use ON entries (used);
    CREATE TABLE totals (name TEXT PRIMARY KEY, amount REAL NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = 1;
    COMMIT;
"""
_LASTING = " OR ".join(f"key GLOB '{prefix}*'" for prefix in LASTING_PREFIXES)
# With this index, expiry does not walk over all the old decisions each time.
_TO_VERSION_2 = [
    f"CREATE INDEX IF NOT EXISTS expiring ON entries (used) WHERE NOT ({_LASTING})",
    "PRAGMA user_version = 2",
]
# A check that takes longer than this is repeated only after a hundred times as long as it took.
_QUICK_CHECK_S = 0.05
_LISTED = "key IN (SELECT value FROM json_each(?))"


class SqliteStore(Store):
    def __init__(self, settings: StoreSettings) -> None:
        super().__init__(settings)
        self._path = path = settings.path()
        self._lock, self._checking = threading.Lock(), threading.Lock()
        self._damage: str | None = None
        self._next_check = 0.0
        # A use is written down only if the last one is this old, or every request would rewrite its whole run.
        self._touch_after_s = min(60, 360 * settings.live_hours, 8640 * settings.max_days)
        try:
            if path.parent == user_folder() or not path.parent.exists():
                make_private(path.parent)
            path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=2, isolation_level=None, check_same_thread=False)
            with FileLock(f"{path}.lock"):  # replicas start together
                if not self._run("SELECT 1 FROM sqlite_master"):
                    path.chmod(stat.S_IRUSR | stat.S_IWUSR)  # SQLite gives its side files the same mode
                    self._db.executescript(_SCHEMA)
            if self._run("PRAGMA application_id") != [(_APPLICATION_ID,)]:
                raise UserError(f"store.url: {path} is another program's database")
            self._check_version(version := self._run("PRAGMA user_version")[0][0])
            if version < FORMAT_VERSION:
                with contextlib.suppress(StoreError):  # on a full disk it still reads as it is
                    for statement in _TO_VERSION_2:
                        self._run(statement)
            if path.stat().st_mode & 0o077:  # as after a copy
                for part in path.parent.glob(f"{path.name}*"):
                    if part.name.removeprefix(path.name) in ("", "-wal", "-shm"):
                        part.chmod(stat.S_IRUSR | stat.S_IWUSR)
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        except (OSError, sqlite3.Error, StoreError) as error:
            raise UserError(f"store.url: cannot open {path}: {summary(error)}") from None

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._use(keys, "value")

    def touch(self, keys: Sequence[str]) -> set[str]:
        return set(self._use(keys, "NULL"))

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            self._run(f"DELETE FROM entries WHERE {_LISTED}", json.dumps(keys))

    def keys(self, prefix: str) -> list[str]:
        query = "SELECT key FROM entries WHERE key >= ? AND key < ? ORDER BY used DESC"
        return [key for (key,) in self._run(query, prefix, prefix + "\x7f")]

    def size(self) -> int:
        pages = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
        return self._run(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")[0][0]

    def increase(self, amounts: Mapping[str, float]) -> None:
        rows = "SELECT key, value FROM json_each(?) WHERE true"
        query = f"INSERT INTO totals {rows} ON CONFLICT (name) DO UPDATE SET amount = amount + excluded.amount"
        self._run(query, json.dumps(amounts))

    def totals(self) -> dict[str, float]:
        return dict(self._run("SELECT name, amount FROM totals"))

    def check(self) -> None:
        """While a long check is running or is recent, the last finding stands."""
        if time.monotonic() >= self._next_check and self._checking.acquire(blocking=False):
            try:
                started = time.monotonic()
                self._damage = self._find_damage()
                took = time.monotonic() - started
                self._next_check = started + 100 * took if took > _QUICK_CHECK_S else 0
            finally:
                self._checking.release()
        if self._damage:
            raise StoreError(self._damage)

    def _find_damage(self) -> str | None:
        """A new connection reads the file itself, and holds up no request."""
        try:
            with contextlib.closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True, timeout=2)) as fresh:
                fresh.execute("SELECT 1 FROM entries, totals LIMIT 1")
                [(finding,)] = fresh.execute("PRAGMA quick_check(1)")
        except sqlite3.Error as error:
            return summary(error)
        return None if finding == "ok" else "database disk image is malformed"

    def _add(self, key: str, value: bytes) -> bytes | None:
        added = self._run("INSERT OR IGNORE INTO entries VALUES (?, ?, ?) RETURNING 1", key, time.time(), value)
        return None if added else self.get([key]).get(key)

    def _put(self, entries: Mapping[str, bytes]) -> None:
        rows = [(key, time.time(), value) for key, value in entries.items()]
        with self._connection() as db, db:  # which commits, or rolls back
            db.execute("BEGIN IMMEDIATE")
            db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def _oldest(self, unused_since: float, count: int, lasting: bool) -> list[str]:
        query = (
            f"SELECT key FROM entries WHERE used < ? AND {'' if lasting else 'NOT'} ({_LASTING}) ORDER BY used LIMIT ?"
        )
        return [key for (key,) in self._run(query, unused_since - self._touch_after_s, count)]

    def _use(self, keys: Sequence[str], column: str) -> dict[str, Any]:
        now = time.time()
        rows = self._run(f"SELECT key, used, {column} FROM entries WHERE {_LISTED}", json.dumps(keys)) if keys else []
        if stale := [key for key, used, _ in rows if used < now - self._touch_after_s]:
            with contextlib.suppress(StoreError):  # a full disk must not fail the read
                self._run(f"UPDATE entries SET used = ? WHERE {_LISTED}", now, json.dumps(stale))
        return {key: value for key, _, value in rows}

    def _run(self, query: str, *values: object) -> list[Any]:
        with self._connection() as db:
            return db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._damage = summary(error)
            raise StoreError(summary(error)) from None
