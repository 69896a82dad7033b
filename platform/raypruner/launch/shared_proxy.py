"""Joining the proxy that other runs have started, or starting it."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import raypruner
from raypruner.launch.command import CannotProxy
from raypruner.launch.proxy_folder import START_S, Address, ProxyFolder
from raypruner.proxy.settings import ServeSettings
from raypruner.support.console import say
from raypruner.support.digest import digest
from raypruner.support.errors import redact
from raypruner.support.processes import listens
from raypruner.support.settings import load_settings
from raypruner.support.storage import make_private, user_folder

_NOTICE_S, _WATCH_S, _RESTARTS = 5, 0.5, 5
# The variables that decide how the proxy reaches a provider.
_NETWORK_VARIABLES = (
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)  # fmt: skip


class SharedProxy:
    """Runs share a proxy when everything that it depends on is equal. All proxies share the store."""

    def __init__(self, overrides: Sequence[str], variables: Mapping[str, str], linger_s: float) -> None:
        self._network = {name: value for name, value in variables.items() if name.upper() in _NETWORK_VARIABLES}
        self._overrides, self._linger_s, self._starts = overrides, linger_s, 0
        settings = load_settings(ServeSettings, None, overrides)
        code = [raypruner.__version__, raypruner.__file__, sys.executable]
        # The same relative path is another file in another folder.
        files = [os.path.abspath(name) for name in _paths_in(settings)]
        identity = digest(json.dumps([code, settings.model_dump_json(), self._network, files], sort_keys=True))[:16]
        self.folder = ProxyFolder(make_private(user_folder()) / "proxies" / identity)

    @contextlib.contextmanager
    def joined(self, run: str) -> Iterator[Address]:
        """Keep the proxy running for the length of the block, and start it again if it crashes."""
        self.folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.folder.lease(run):
            address, ended = self._find_or_start(tell_user=True), threading.Event()
            threading.Thread(target=self._restart_after_crashes, args=(address, ended), daemon=True).start()
            try:
                yield address
            finally:
                ended.set()

    def _find_or_start(self, tell_user: bool) -> Address:
        with self.folder.turn():
            return self.folder.live_address() or self._start(tell_user)

    def _restart_after_crashes(self, address: Address, ended: threading.Event) -> None:
        """Watch the port, not the lock: a run that Ctrl-Z stopped while it held a lock would block all others."""
        while self._starts <= _RESTARTS and not ended.wait(_WATCH_S):
            with contextlib.suppress(CannotProxy, OSError):
                if not listens(address.port):
                    self._find_or_start(tell_user=False)

    def _start(self, tell_user: bool) -> Address:
        self._starts += 1
        daemon, started = self._spawn(), time.monotonic()
        try:
            while not (address := self.folder.live_address()):
                if daemon.poll() is not None:
                    raise CannotProxy(f"the proxy did not start: {_last_line(self.folder.log)}")
                if time.monotonic() - started > START_S:
                    raise CannotProxy(f"the proxy did not start within {START_S} s; see {self.folder.log}")
                if tell_user and time.monotonic() - started > _NOTICE_S:
                    tell_user = False
                    say("raypruner: waiting for the proxy to start")
                time.sleep(0.02)
        except BaseException:
            daemon.kill()
            raise
        threading.Thread(target=daemon.wait, daemon=True).start()  # or it would stay a zombie after a crash
        return address

    def _spawn(self) -> subprocess.Popen[bytes]:
        """Start the proxy apart from the terminal, whose Ctrl-C and hang-up are meant for one run."""
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with self.folder.log.open("wb") as log:
            daemon = subprocess.Popen(
                # With -P, a file in the user's project cannot take the place of a module.
                [sys.executable, "-P", "-m", "raypruner.launch.daemon"],
                env={**os.environ, **self._network},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=flags,
            )
        order = {"folder": str(self.folder.path), "overrides": self._overrides, "linger_s": self._linger_s}
        assert daemon.stdin
        with daemon.stdin:
            daemon.stdin.write(json.dumps(order).encode())
        return daemon


def flush_savings(address: Address) -> None:
    """Have the proxy write its pending counts to the store. If it is down, the store has all that there is."""
    with (
        contextlib.suppress(OSError, HTTPException),
        contextlib.closing(HTTPConnection("127.0.0.1", address.port, timeout=10)) as connection,
    ):
        connection.request("GET", "/raypruner/savings")
        connection.getresponse().read()


def _paths_in(settings: ServeSettings) -> list[str]:
    places = settings.head, settings.backbone.model if settings.backbone else None
    names = [name for name in places if name and os.path.exists(name)]
    return names if settings.store.is_redis() else [*names, str(settings.store.path())]


def _last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()
    return redact(lines[-1])[:300] if lines else "it ended without a word"
