"""The part of a Chat Completions request that the hosted backbone can honour."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator

from raypruner.generation.wire import Refusal
from raypruner.logs.step import Message
from raypruner.support.errors import first_problem, require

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
    def parse(cls, body: Mapping[str, Any]) -> Self:
        given = {key: value for key, value in body.items() if value is not None}
        try:
            for key, neutral in _UNSUPPORTED.items():
                require(given.get(key, neutral) == neutral, f"{key}: the hosted backbone does not support it")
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
