"""Reading and writing bodies, within the stated limits."""

import gzip
import io
import json
import zlib
from collections.abc import AsyncIterator, Mapping
from json.encoder import encode_basestring
from typing import Any

from fastapi import HTTPException, Request, Response

from raypruner.support.compression import ZstdError, ZstdFile
from raypruner.support.errors import summary

MAX_BODY_NESTING = 128
# Python refuses to parse integers of thousands of digits, which takes quadratic time.
_MAX_INTEGER_DIGITS = 600


class Unreadable(HTTPException):
    """The server's own routes refuse such a body, and the proxy passes it on as it came."""

    def __init__(self, reason: str, detail: str, status: int = 422) -> None:
        super().__init__(status, detail)
        self.reason = reason


class _Verbatim(float):
    """This number keeps its text, because Python would write it otherwise, as with 1e400, 1.10 or -0."""

    text: str


async def read_limited(http: Request, max_mb: float) -> bytes | AsyncIterator[bytes]:
    """Return the body, or all of its chunks as they come if it is over the limit."""
    limit, chunks, start = int(max_mb * 2**20), http.stream(), bytearray()
    if int(http.headers.get("content-length", 0)) > limit:
        return chunks

    async def from_the_start() -> AsyncIterator[bytes]:
        while start:
            yield bytes(start[: 2**16])
            del start[: 2**16]
        async for chunk in chunks:
            yield chunk

    async for chunk in chunks:
        start += chunk
        if len(start) > limit:
            return from_the_start()
    return bytes(start)


async def read_body(http: Request, max_mb: float) -> bytes:
    """Return the body as it was sent, and refuse one that is over the limit."""
    if not isinstance(body := await read_limited(http, max_mb), bytes):
        raise _too_large(max_mb)
    return body


def decode(body: bytes, content_encoding: str | None, max_mb: float) -> bytes:
    """Undo gzip or zstd. No more than the limit is ever unpacked, and a plain body is returned as it is."""
    encoding, limit = (content_encoding or "identity").strip().lower(), int(max_mb * 2**20)
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "x-gzip", "zstd"):
        raise Unreadable("compressed", "content-encoding: expected gzip or zstd", 415)
    reader = ZstdFile(io.BytesIO(body)) if encoding == "zstd" else gzip.GzipFile(fileobj=io.BytesIO(body))
    decoded = bytearray()
    try:
        while part := reader.read(2**18):
            decoded += part
            if len(decoded) > limit:
                raise _too_large(max_mb)
    except (OSError, EOFError, zlib.error, ZstdError):
        raise Unreadable("compressed", f"the body is not valid {encoding}", 400) from None
    return bytes(decoded)


def parse_json(body: bytes) -> Any:
    too_deep = Unreadable("too_deep", f"the body is nested more than {MAX_BODY_NESTING} levels deep")
    try:
        value = json.loads(body, parse_float=_parse_float, parse_int=_parse_int)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Unreadable("not_json", f"the body is not JSON: {summary(error)}") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_BODY_NESTING):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return value
    raise too_deep


def to_json(value: Any) -> bytes:
    """Write what `parse_json` has read. Every number keeps its text, and a lone surrogate its escape."""
    return _write(value).encode(errors="backslashreplace")


def _write(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{encode_basestring(key)}:{_write(one)}" for key, one in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_write, value)) + "]"
    return value.text if isinstance(value, _Verbatim) else json.dumps(value)


def _parse_float(text: str) -> float:
    return number if repr(number := float(text)) == text else _verbatim(text)


def _parse_int(text: str) -> float:
    return _verbatim(text) if text == "-0" or len(text) > _MAX_INTEGER_DIGITS else int(text)


def _verbatim(text: str) -> float:
    number = _Verbatim(text)
    number.text = text
    return number


def _too_large(max_mb: float) -> Unreadable:
    return Unreadable("too_large", f"the body is over {int(max_mb * 2**20)} bytes", 413)


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {**(headers or {}), **({"retry-after": "1"} if status == 503 else {})}
    # FastAPI's own encoder fails on a lone surrogate.
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Response(text.encode(errors="backslashreplace"), status, headers, "application/json")


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """The error has a shape that the OpenAI and Anthropic SDKs can show."""
    error = {"type": "invalid_request_error" if status < 500 else "api_error", "message": f"raypruner: {message}"}
    return json_response({"detail": message, "type": "error", "error": error}, status, headers)
