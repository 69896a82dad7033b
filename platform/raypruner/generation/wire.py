"""OpenAI's shapes for a chat completion, its chunks and its errors."""

import json
import logging
import time
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any

from raypruner.support.errors import UserError

Json = dict[str, Any]
logger = logging.getLogger(__name__)


class Refusal(UserError):
    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message, status, code)  # all of them, so that it can be pickled
        self.message, self.status, self.code = message, status, code

    def __str__(self) -> str:
        return self.message

    def body(self) -> Json:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": self.message, "type": kind, "param": None, "code": self.code}}


class Chunks:
    """The streamed chunks of one completion."""

    def __init__(self, model: str) -> None:
        identity = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._common = {**identity, "object": "chat.completion.chunk"}

    def delta(self, delta: Json, finish_reason: str | None = None) -> Json:
        return {**self._common, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def usage(self, prompt: int, cached: int, written: int) -> Json:
        counts = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
        return {**self._common, "choices": [], "usage": {**counts, "prompt_tokens_details": {"cached_tokens": cached}}}


async def sse(chunks: AsyncIterable[Json], body: Mapping[str, Any]) -> AsyncIterator[bytes]:
    """The status has been sent by now, so a failure becomes an error event, which OpenAI's SDKs raise."""
    with_usage = (body.get("stream_options") or {}).get("include_usage")
    try:
        async for chunk in chunks:
            if chunk["choices"] or with_usage:
                yield _event(chunk)
    except Exception as failure:
        logger.error("generation failed with %s", type(failure).__name__)
        yield _event(Refusal(f"generation failed with {type(failure).__name__}", 500).body())
    yield b"data: [DONE]\n\n"


async def completion(chunks: AsyncIterable[Json]) -> Json:
    *deltas, last = [chunk async for chunk in chunks]
    choices = [chunk["choices"][0] for chunk in deltas]
    calls = [call for choice in choices for call in choice["delta"].get("tool_calls", ())]

    def text(field: str) -> str:
        return "".join(choice["delta"].get(field, "") for choice in choices)

    message: Json = {"role": "assistant", "content": text("content") or (None if calls else "")}
    if reasoning := text("reasoning_content"):
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = [{key: call[key] for key in ("id", "type", "function")} for call in calls]
    choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"], "logprobs": None}
    return {**last, "object": "chat.completion", "choices": [choice]}


def models(name: str) -> Json:
    return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "raypruner"}]}


def _event(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()
