"""The process of a shared proxy. It ends by itself, a while after its last run and its last request."""

import contextlib
import json
import os
import secrets
import socket
import sys
import threading
import time
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from starlette.types import ASGIApp, Receive, Scope, Send

from raypruner.launch.proxy_folder import Address, ProxyFolder
from raypruner.proxy.access import Access
from raypruner.proxy.app.server import http_server, listen, local_app
from raypruner.proxy.settings import ServeSettings
from raypruner.support.environment import prepare_process
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings

_CHECK_S = 0.5


class ActivityMiddleware:
    """Tracks requests, since an agent's child process may still be working after its run has ended."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._open, self._last_active = app, 0, time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_request = scope["type"] != "lifespan"
        self._open += is_request
        try:
            await self._app(scope, receive, send)
        finally:
            self._open -= is_request
            self.touch()

    def touch(self) -> None:
        self._last_active = time.monotonic()

    def is_idle_for(self, seconds: float) -> bool:
        return not self._open and time.monotonic() - self._last_active >= seconds


def serve(folder: ProxyFolder, settings: ServeSettings, linger_s: float) -> None:
    # Agents present no key of ours. Nobody knows the admin key, so no other user of the machine can swap the head.
    app = ActivityMiddleware(local_app(settings, Access(admin_key=secrets.token_hex())))
    server, serving = http_server(app), folder.serving()
    with _listen(folder.last_address()) as listener:
        address = Address(listener.getsockname()[1], os.getpid())
        arguments = (folder, serving, address, server, app, linger_s)
        threading.Thread(target=_serve_while_needed, args=arguments, daemon=True).start()
        server.run([listener])


def _listen(last: Address | None) -> socket.socket:
    """Take the last port again if it is free, since the agents of a proxy that has crashed still use it."""
    try:
        return listen("127.0.0.1", last.port if last else 0)
    except UserError:
        return listen("127.0.0.1", 0)


def _serve_while_needed(
    folder: ProxyFolder,
    serving: FileLock,
    address: Address,
    server: uvicorn.Server,
    app: ActivityMiddleware,
    linger_s: float,
) -> None:
    try:
        while not server.started:
            time.sleep(0.01)
        folder.publish(address)
        serving.acquire()
        while serving.is_locked:
            time.sleep(_CHECK_S)
            with contextlib.suppress(Timeout), folder.turn():
                if folder.has_runs():
                    app.touch()
                elif app.is_idle_for(linger_s):
                    serving.release()
    finally:
        server.should_exit = True


def main() -> None:
    """Read the order from standard input: the arguments of a process are public, and a URL may be a secret."""
    prepare_process()
    order = json.load(sys.stdin)
    try:
        serve(
            ProxyFolder(Path(order["folder"])),
            load_settings(ServeSettings, None, order["overrides"]),
            order["linger_s"],
        )
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
