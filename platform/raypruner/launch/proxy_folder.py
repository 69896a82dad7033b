"""The files through which runs find their shared proxy, and keep it alive.

Liveness is a file lock, which the system releases however its process ends.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from raypruner.support.storage import write_bytes

START_S = 120


@dataclass(frozen=True)
class Address:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


class ProxyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.log = path, path / "proxy.log"
        self._address, self._runs = path / "address.json", path / "runs"

    def turn(self) -> FileLock:
        """Return the lock under which a run joins or starts the proxy, and under which the proxy decides to end."""
        return FileLock(self.path / "turn.lock", timeout=START_S + 10)

    def serving(self) -> FileLock:
        """Return the lock that the proxy holds while it takes new runs."""
        return FileLock(self.path / "serving.lock", thread_local=False)

    def live_address(self) -> Address | None:
        """Needs `turn()`, or one caller's look at the lock would pass for the proxy."""
        return self.last_address() if _is_held(self.serving()) else None

    def last_address(self) -> Address | None:
        try:
            return Address(**json.loads(self._address.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def publish(self, address: Address) -> None:
        write_bytes(self._address, json.dumps(asdict(address)).encode())

    @contextlib.contextmanager
    def lease(self, run: str) -> Iterator[None]:
        """Keep the proxy alive for the length of the block."""
        self._runs.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._runs / f"{run}.lock")
        with self.turn():
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def has_runs(self) -> bool:
        """Tell whether any run holds a lease, and remove the files of those that have ended. Needs `turn()`."""
        leases = {path: _is_held(FileLock(path)) for path in self._runs.glob("*.lock")}
        for path in (path for path, held in leases.items() if not held):
            path.unlink(missing_ok=True)
        return any(leases.values())


def _is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        return True
