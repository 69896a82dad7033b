"""OpenAI's shapes for a chat completion: the part of a request that can be honoured, the chunks and the errors."""

import json
import logging
import time
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator

from raypruner.logs.step import Message
from raypruner.support.errors import UserError, first_problem, require

Json = dict[str, Any]
logger = logging.getLogger(__name__)
# Ignoring one of these would give another answer than was asked for. Each has the value that asks for nothing.
_UNSUPPORTED = {
    "n": 1,
    "logprobs": False,
    "logit_bias": {},
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "response_format": {"type": "text"},
    "functions": [],
    "modalities": ["text"],
}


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
    calls: dict[int, Json] = {}
    for part in (part for choice in choices for part in choice["delta"].get("tool_calls") or ()):
        empty = {"id": part.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
        function = calls.setdefault(part["index"], empty)["function"]
        for key in function:
            function[key] += (part.get("function") or {}).get(key) or ""

    def text(field: str) -> str:
        return "".join(choice["delta"].get(field) or "" for choice in choices)

    message: Json = {"role": "assistant", "content": text("content") or (None if calls else "")}
    message |= {field: text(field) for field in ("reasoning_content", "reasoning") if text(field)}
    if calls:
        message["tool_calls"] = list(calls.values())
    choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"], "logprobs": None}
    return {**last, "object": "chat.completion", "choices": [choice]}


def models(name: str) -> Json:
    return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "raypruner"}]}


def _event(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


class _Function(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Arguments(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(BaseModel):
    function: _Arguments


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_Text] | None = None
    tool_calls: list[_Call] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: list[Annotated[str, StringConstraints(min_length=1, max_length=1000)]] = Field(default=[], max_length=16)
    stream_options: _StreamOptions | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @classmethod
    def parse(cls, body: Mapping[str, Any], also_supported: Collection[str] = ()) -> Self:
        given = {key: value for key, value in body.items() if value is not None}
        try:
            for key, neutral in _UNSUPPORTED.items():
                is_honoured = key in also_supported or given.get(key, neutral) == neutral
                require(is_honoured, f"{key}: the hosted backbone does not support it")
            request = cls.model_validate(given)
            names = [tool.function.name for tool in request.tools]
            forced = request.forced_name()
            require(
                forced is None or (forced in names if forced else names), "tool_choice: asks for a tool not in tools"
            )
        except ValidationError as error:
            raise Refusal(first_problem(error)) from None
        except ValueError as error:
            raise Refusal(str(error)) from None
        return request

    def history(self) -> list[Message]:
        return [Message.from_dict(message.model_dump()) for message in self.messages]

    def offered_tools(self) -> list[dict[str, Any]]:
        return [] if self.tool_choice == "none" else [tool.model_dump() for tool in self.tools]

    def forced_name(self) -> str | None:
        """The tool that the reply must call: empty for any of them, and None where it need not call one."""
        if isinstance(self.tool_choice, _Tool):
            return self.tool_choice.function.name
        return "" if self.tool_choice == "required" else None
