"""Passing a request to the model's API, and its answer back, byte for byte."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote

import httpx
from fastapi import HTTPException, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from raypruner.proxy.access import Access
from raypruner.support.addresses import is_loopback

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
    def __init__(self, url: str, timeout_s: float, access: Access) -> None:
        self._url, self._access = httpx.URL(url), access
        self._timeout = httpx.Timeout(timeout_s, connect=min(timeout_s, 10)).as_dict()
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
        self._client = httpx.AsyncClient(limits=limits, trust_env=not is_loopback(self._url.host))

    async def send(self, http: Request, body: bytes) -> httpx.Response:
        """Send the request on, and return once the answer's headers have come."""
        headers = [
            (name, value)
            for name, value in _end_to_end(http.headers.raw, b"host", b"content-length", b"expect")
            if not name.startswith(b"x-raypruner") and not self._access.is_ours(value.decode("latin-1"))
        ]
        # Not built by the client, which would add its own headers, and one caller's cookies to another's request.
        request = httpx.Request(
            http.method, self._url_for(http), headers=headers, content=body, extensions={"timeout": self._timeout}
        )
        try:
            return await self._client.send(request, stream=True)
        except httpx.TransportError as error:  # its message may quote a header
            status = 504 if isinstance(error, httpx.TimeoutException) else 502
            raise HTTPException(status, f"no answer from {self._url.host} ({type(error).__name__})") from None

    async def close(self) -> None:
        await self._client.aclose()

    def _url_for(self, http: Request) -> httpx.URL:
        """Only the path and the query come from the request."""
        base, path = self._url.raw_path.rstrip(b"/"), http.scope.get("raw_path") or quote(http.scope["path"]).encode()
        if not path.startswith(b"/") or ".." in http.scope["path"].split("/"):
            raise HTTPException(400, "the path must start with / and hold no ..")
        if base.endswith(b"/v1") and path.startswith(b"/v1/"):  # both base URLs were written with it
            base = base.removesuffix(b"/v1")
        query = http.scope["query_string"]
        try:
            return self._url.copy_with(raw_path=base + path + (b"?" + query if query else b""))
        except (httpx.InvalidURL, UnicodeError):
            raise HTTPException(400, "the path is not that of a URL") from None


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


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> _Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    listed = {word.strip().lower() for name, value in lowered if name == b"connection" for word in value.split(b",")}
    unwanted = {*_HOP_BY_HOP, *listed, *dropped}
    return [(name, value) for name, value in lowered if name not in unwanted]
