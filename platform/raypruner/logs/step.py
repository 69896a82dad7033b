"""One tool call with its output and everything that came before it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from raypruner.logs.usage import Usage
from raypruner.support.digest import digest


def arguments_in(call: Mapping[str, Any]) -> Any:
    return call.get("arguments") or call.get("input") or call.get("args")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    id: str | None = field(default=None, compare=False)

    @classmethod
    def from_dict(cls, call: Mapping[str, Any]) -> Self:
        """Read OpenAI's, Anthropic's or LangChain's call, with its arguments as an object or as JSON text."""
        call_id, call = call.get("id"), call.get("function") or call.get("custom") or call
        arguments = arguments_in(call) or {}
        if isinstance(arguments, str):
            try:
                parsed = json.loads(arguments)
            except (ValueError, RecursionError):  # models do write broken arguments
                parsed = None
            arguments = parsed if isinstance(parsed, dict) else arguments
        arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
        return cls(str(call.get("name") or "tool"), arguments, None if call_id is None else str(call_id))

    def argument_text(self) -> str:
        values = self.arguments.values()
        return " ".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    calls: tuple[Call, ...] = ()
    call_id: str | None = field(default=None, compare=False)
    """The call that a tool message answers."""
    place: tuple[int | str, ...] = field(default=(), compare=False)
    """The keys that lead to a user or tool message's content in the raw items."""
    blocks: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The texts that `content` was joined from, if it came in blocks."""
    sent_as_user: bool = field(default=False, compare=False)
    """True for the answer to a call that was written as text, which may also be a person's."""
    usage: Usage | None = field(default=None, compare=False)
    """The provider billed this for the request that an assistant message answers, where the log says so."""
    model: str | None = field(default=None, compare=False)

    @classmethod
    def from_dict(cls, message: Mapping[str, Any]) -> "Message":
        """Read one message. Anthropic's may hold several tool results, which only `messages_from` keeps apart."""
        first, *others = messages_from([message]) or [cls("assistant", "")]
        return replace(first, content="\n".join(one.content for one in (first, *others))) if others else first

    def to_dict(self) -> dict[str, Any]:
        """Write it in OpenAI's chat format."""
        written: dict[str, Any] = {"role": self.role, "content": self.content}
        for call in self.calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            written.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        return written | ({"tool_call_id": self.call_id} if self.call_id else {})

    def texts(self) -> tuple[str, ...]:
        """Return the blocks of `content`, or else `content` alone."""
        return self.blocks if len(self.blocks) > 1 and "\n".join(self.blocks) == self.content else (self.content,)

    @cached_property
    def digest(self) -> str:
        return digest(self.role, self.text(), *(call.id for call in self.calls))

    def text(self) -> str:
        """Return all that the author wrote, the calls' arguments included."""
        return "\n".join(filter(None, [self.content, *(call.argument_text() for call in self.calls)]))


def messages_from(history: Iterable[Mapping[str, Any]]) -> tuple[Message, ...]:
    """Read a record's messages, in OpenAI's, Anthropic's or LangChain's format."""
    from raypruner.logs.chat import in_chat_format  # it builds on this module

    messages = []
    for message in in_chat_format(history):
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "\n".join(block["text"] for block in content if block.get("text"))
        role = "system" if message["role"] == "developer" else message["role"]
        calls = tuple(map(Call.from_dict, message.get("tool_calls") or ()))
        messages.append(Message(role, content, calls, message.get("tool_call_id")))
    return tuple(messages)


@dataclass(frozen=True)
class Step:
    history: tuple[Message, ...]
    thought: str
    call: Call
    output: str
    origin: str = field(default="request", compare=False)
    """Error messages name this place."""
    reply: Message | None = None
    """The agent's next message, once there is one. It has read the output whole."""
    focus: str | None = None
    """A question that says what the agent looks for. Only some baselines read it."""

    @classmethod
    def from_dict(cls, record: Mapping[str, Any], origin: str = "request") -> Self:
        """Read a record that `logs.records` has checked, or one that is trusted."""
        history = messages_from(record.get("history") or ())
        call = Call.from_dict(record["tool_call"])
        later = messages_from(record.get("next_turn") or ())
        reply = next((message for message in later if message.role == "assistant"), None)
        return cls(history, record.get("thought") or "", call, record["tool_response"], origin, reply)

    def opening(self) -> tuple[Message, ...]:
        """Return the system prompt and the task, which is all before the agent's first turn."""
        first_turn = next((i for i, message in enumerate(self.history) if message.role == "assistant"), None)
        return self.history[:first_turn]

    def opening_digest(self) -> str:
        """The digest is equal for the steps of one run, and sorts equal system prompts together."""
        return "".join(hashlib.sha256(ascii(message.content).encode()).hexdigest()[:16] for message in self.opening())
