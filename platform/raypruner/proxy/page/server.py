"""Serving the page to this user's browser alone.

The page shows raw tool output. It listens on loopback under a secret path, which other users of the machine and other
web pages do not know. It runs no script, and refuses to be framed or fetched from another site.
"""

import contextlib
import hmac
import secrets
import tempfile
import threading
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from raypruner.proxy.page.views import NotFound, render_page
from raypruner.proxy.store import Store, StoreError
from raypruner.support.console import say
from raypruner.support.errors import UserError, summary

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class PageServer(ThreadingHTTPServer):
    def __init__(self, store: Store, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.store, self.secret_path = store, f"/{secrets.token_urlsafe(24)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.secret_path}"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # A site that points its own name at this machine sends that name as the host.
        is_local = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        if not (is_local and hmac.compare_digest(path.encode(), self.server.secret_path.encode())):
            return self._answer(HTTPStatus.FORBIDDEN, "Open the address that `raypruner show` printed.")
        try:
            self._answer(HTTPStatus.OK, render_page(self.server.store, dict(parse_qsl(query))), "text/html")
        except NotFound as error:
            self._answer(HTTPStatus.NOT_FOUND, str(error))
        except StoreError as error:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"The store failed: {error}")

    def log_message(self, format: str, *args: object) -> None:
        """Nothing is logged, since each address holds the secret."""

    def _answer(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def serve_page(store: Store, port: int, browser: bool) -> None:
    """Serve the page until the user interrupts."""
    try:
        server = PageServer(store, port)
    except OSError as error:
        raise UserError(f"--port: cannot listen on {port}: {summary(error)}") from None
    with server, tempfile.TemporaryDirectory() as private, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        say("This address is private, and works until you press Ctrl-C.")
        if browser:
            # Other users can read a browser's command line, so it gets a private file that leads to the address.
            opener = Path(private, "raypruner.html")
            opener.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={server.url}">')
            threading.Thread(target=webbrowser.open, args=[opener.as_uri()], daemon=True).start()
        server.serve_forever()
