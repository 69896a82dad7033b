"""Passing a request to the model's API, and its answer back, byte for byte."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any

import httpx
from fastapi import HTTPException, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from raypruner.apis.routes import is_signed
from raypruner.proxy.access import Access
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.upstream.addresses import url_for
from raypruner.proxy.upstream.tls import describe_failure, trusted_certificates
from raypruner.support.addresses import is_loopback
from raypruner.support.errors import summary

logger = logging.getLogger(__name__)
_Headers = list[tuple[bytes, bytes]]
_HOP_BY_HOP = {
    b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection", b"te",
    b"trailer", b"transfer-encoding", b"upgrade",
}  # fmt: skip


class Stream(StreamingResponse):
    """This response calls `close` however it ends, so a model stops generating for an agent that has left."""

    def __init__(self, content: AsyncIterator[bytes], close: Callable[[], Awaitable[None]], **options: Any) -> None:
        super().__init__(content, **options)
        self._close = close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await asyncio.shield(self._close())


class Upstream:
    def __init__(self, settings: ServeSettings, access: Access) -> None:
        self._settings, self._access = settings, access
        self._timeout = httpx.Timeout(settings.upstream_timeout_s, connect=min(settings.upstream_timeout_s, 10))
        self._clients: dict[bool, httpx.AsyncClient] = {}

    async def send(self, http: Request, body: bytes | AsyncIterator[bytes], decoded: bool = False) -> httpx.Response:
        """Send the request on, and return once the answer's headers have come.

        A body in chunks is the agent's own, unread. `decoded` says that the agent's compression has been undone.
        """
        url = url_for(http, self._access.credentials(http), self._settings)
        dropped = [b"host", b"expect"]
        dropped += [b"content-length"] if isinstance(body, bytes) else []
        dropped += [b"content-encoding"] if decoded else []
        headers = [
            (name, value)
            for name, value in _end_to_end(http.headers.raw, *dropped)
            if not name.startswith(b"x-raypruner") and not self._access.is_ours(value.decode("latin-1"))
        ]
        if body and isinstance(body, bytes) and not is_signed(http.headers):
            headers = [(name, _readable(value) if name == b"accept-encoding" else value) for name, value in headers]
        # Not built by the client, which would add its own headers, and one caller's cookies to another's request.
        timeout = {"timeout": self._timeout.as_dict()}
        request = httpx.Request(http.method, url, headers=headers, content=body, extensions=timeout)
        try:
            return await self._client_for(url).send(request, stream=True)
        except httpx.TransportError as error:
            # Agents retry such an answer without showing it, so the console has it too.
            logger.warning(message := f"no answer from {url.host} ({describe_failure(error)})")
            raise HTTPException(504 if isinstance(error, httpx.TimeoutException) else 502, message) from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _client_for(self, url: httpx.URL) -> httpx.AsyncClient:
        """HTTPS_PROXY and its like hold for every host but this machine."""
        if (is_remote := not is_loopback(url.host)) not in self._clients:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
            try:
                client = httpx.AsyncClient(verify=trusted_certificates(), limits=limits, trust_env=is_remote)
            except (ImportError, ValueError, httpx.InvalidURL) as error:
                raise HTTPException(502, f"HTTPS_PROXY or ALL_PROXY cannot be used: {summary(error)}") from None
            self._clients[is_remote] = client
        return self._clients[is_remote]


async def hold(answer: httpx.Response) -> tuple[httpx.Response, str]:
    """Read an error whole, and return a copy that can still be relayed, with its text."""
    try:
        raw = b"".join([chunk async for chunk in answer.aiter_raw()])
    except httpx.TransportError as error:
        raise HTTPException(502, f"the upstream's answer broke off ({type(error).__name__})") from None
    finally:
        await answer.aclose()
    text = ""
    with contextlib.suppress(httpx.DecodingError):
        text = httpx.Response(answer.status_code, headers=answer.headers, content=raw).text
    return httpx.Response(answer.status_code, headers=answer.headers, stream=httpx.ByteStream(raw)), text


def relay(answer: httpx.Response, headers: Mapping[str, str]) -> Stream:
    """If the upstream breaks off, so does this: the agent must not take a part for the whole."""
    response = Stream(answer.aiter_raw(), answer.aclose, status_code=answer.status_code, headers=headers)
    response.raw_headers += _end_to_end(answer.headers.raw, b"date", b"server")  # our server adds its own
    return response


def _readable(accepted: bytes) -> bytes:
    """A chat answer is read for its usage and its errors, and a plain install's httpx decodes no Brotli or zstd."""
    codings = [one for one in accepted.split(b",") if one.partition(b";")[0].strip().lower() in (b"gzip", b"deflate")]
    return b",".join(codings).strip() or b"identity"


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> _Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    listed = {word.strip().lower() for name, value in lowered if name == b"connection" for word in value.split(b",")}
    unwanted = {*_HOP_BY_HOP, *listed, *dropped}
    return [(name, value) for name, value in lowered if name not in unwanted]
