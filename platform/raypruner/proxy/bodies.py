"""Reading and writing JSON bodies, within the stated limits."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException, Request, Response

from raypruner.support.errors import summary

MAX_BODY_NESTING = 128


class NotJson(HTTPException):
    pass


async def read_body(http: Request, max_mb: float) -> bytes:
    limit, body = int(max_mb * 2**20), bytearray()
    too_large = HTTPException(413, f"the body is over {limit} bytes")
    if int(http.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in http.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def parse_json(body: bytes) -> Any:
    too_deep = HTTPException(422, f"the body is nested more than {MAX_BODY_NESTING} levels deep")
    try:
        value = json.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise NotJson(422, f"the body is not JSON: {summary(error)}") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_BODY_NESTING):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return value
    raise too_deep


def to_json(value: Any) -> bytes:
    """A lone surrogate, on which FastAPI's own encoder fails, becomes the escape that it came as."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {**(headers or {}), **({"retry-after": "1"} if status == 503 else {})}
    return Response(to_json(value), status, headers, "application/json")


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """The error has a shape that the OpenAI and Anthropic SDKs can show."""
    error = {"type": "invalid_request_error" if status < 500 else "api_error", "message": f"raypruner: {message}"}
    return json_response({"detail": message, "type": "error", "error": error}, status, headers)
