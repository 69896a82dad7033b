"""Messages from the three chat APIs: OpenAI's chat and Responses, and Anthropic's. LangChain's are read too.

Their items are told apart one by one, since logs mix them. Unknown items are skipped.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from raypruner.logs.step import Call, Message
from raypruner.logs.usage import usage_of

Item = Mapping[str, Any]

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    "developer": "system",
    "function": "tool",
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
}
CALL_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
_OUTPUT_ITEMS = tuple(f"{kind}_output" for kind in CALL_ITEMS)
_BILLING_KEYS = frozenset(("usage", "model", "extra", "usage_metadata"))


def to_messages(items: Iterable[Any] | str, system: Any = None) -> list[Message]:
    """`items` is a request's `messages` or `input`, and `system` its `system` or `instructions`."""
    messages = [Message("system", text)] if (text := text_of(system)) else []
    for index, item in enumerate([{"role": "user", "content": items}] if isinstance(items, str) else items):
        item = mapping(item)
        for message in _convert(item, index):
            if message.role == "assistant":
                # Items with a type are the pieces of a turn: its reasoning, its text and each of its calls.
                if item.get("type") and messages and _is_same_turn(messages[-1], item):
                    last = messages.pop()
                    message = Message(last.role, paragraphs(last.content, message.content), last.calls + message.calls)
                message = _with_usage(message, item)
            messages.append(message)
    return messages


def in_chat_format(items: Iterable[Any]) -> list[Any]:
    """Rewrite the items of other formats as OpenAI's chat messages. All else stays as it is, to be checked."""
    converted: list[Any] = []
    for is_foreign, group in groupby(map(without_langchain_wrapper, items), _is_foreign):
        part = list(group)
        converted += map(Message.to_dict, to_messages(part)) if is_foreign else part
    return converted


def without_langchain_wrapper(item: Any) -> Any:
    """`messages_to_dict` and `dumpd` put a message's fields one level down."""
    fields = mapping(mapping(item).get("data") or mapping(item).get("kwargs"))
    return fields if "content" in fields and "type" in fields and "role" not in item else item


def role_of(item: Item) -> str | None:
    return _ROLES.get(str(item.get("role") or item.get("type")))


def text_of(content: Any) -> str:
    """Return the text of a string, or of blocks joined by line breaks. Images have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        texts = (block.get("text") if isinstance(block, dict) else block for block in content)
        return "\n".join(text for text in texts if text and isinstance(text, str))
    if isinstance(content, dict) and isinstance(content.get("text"), str):
        return content["text"]
    return "" if content is None else json.dumps(content, ensure_ascii=False)


def text_fields(content: Any) -> list[tuple[Any, str]]:
    """List each block with the name of its text. A `shell_call_output` holds the two streams of each command."""
    fields = ((block, name) for block in objects(content) for name in ("text", "stdout", "stderr"))
    return [(block, name) for block, name in fields if isinstance(block.get(name), str)]


def name_or_none(value: Any) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None


def paragraphs(*texts: Any) -> str:
    """Join the texts that are not blank, each once."""
    return "\n\n".join(dict.fromkeys(text for text in texts if isinstance(text, str) and text.strip()))


def objects(value: Any) -> list[Item]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def mapping(value: Any) -> Item:
    return value if isinstance(value, dict) else {}


def _convert(item: Item, index: int) -> Iterator[Message]:
    kind, role = item.get("type"), role_of(item)
    if kind in CALL_ITEMS:
        arguments = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation")
        name = item.get("name") or str(kind).removesuffix("_call")
        call = Call.from_dict({"name": name, "arguments": arguments, "id": item.get("call_id") or item.get("id")})
        yield Message("assistant", "", (call,))
    elif kind in _OUTPUT_ITEMS:
        yield _result(item.get("output"), item.get("call_id") or item.get("id"), (index, "output"))
    elif kind == "reasoning":
        if thought := text_of(item.get("content")) or text_of(item.get("summary")):
            yield Message("assistant", thought)
    elif role == "assistant":
        yield _assistant(item)
    elif role == "tool":
        yield _result(item.get("content"), item.get("tool_call_id"), (index, "content"))
    elif role:
        yield from _user(role, item.get("content"), index)


def _assistant(item: Item) -> Message:
    blocks = objects(item.get("content"))
    calls = [
        Call.from_dict(_as_function(call)) for call in objects(item.get("tool_calls") or [item.get("function_call")])
    ]
    listed = {call.id for call in calls if call.id}  # LangChain keeps Claude's calls in both places
    uses = (Call.from_dict(_as_function(block)) for block in blocks if block.get("type") == "tool_use")
    calls += [call for call in uses if call.id not in listed]
    thinking = (item.get("reasoning_content") or item.get("reasoning"), *(block.get("thinking") for block in blocks))
    return Message("assistant", paragraphs(*thinking, text_of(item.get("content"))), tuple(calls))


def _is_same_turn(last: Message, item: Item) -> bool:
    """A log gives the usage with a turn's last piece, or with every piece."""
    return last.role == "assistant" and (not last.usage or last.usage == usage_of(item.get("usage")))


def _with_usage(message: Message, item: Item) -> Message:
    """mini-swe-agent keeps the provider's response beside the message, and LangChain its metadata."""
    if _BILLING_KEYS.isdisjoint(item):
        return message
    response = mapping(mapping(item.get("extra")).get("response") or item.get("response_metadata"))
    usage = usage_of(item.get("usage") or item.get("usage_metadata") or response.get("usage"))
    model = name_or_none(item.get("model") or response.get("model") or response.get("model_name"))
    return replace(message, usage=usage, model=model)


def _is_foreign(item: Any) -> bool:
    item = mapping(item)
    if "role" not in item:
        return bool(role_of(item)) or item.get("type") in ("reasoning", *CALL_ITEMS, *_OUTPUT_ITEMS)
    has_tools = any(block.get("type") in ("tool_use", "tool_result") for block in objects(item.get("content")))
    return has_tools and bool(role_of(item))


def _as_function(call: Item) -> Item:
    if isinstance(custom := call.get("custom"), dict):
        return {"id": call.get("id"), "name": custom.get("name"), "arguments": {"input": custom.get("input")}}
    return call if isinstance(call.get("function"), dict) else {**call, "function": None, "custom": None}


def _user(role: str, content: Any, index: int) -> Iterator[Message]:
    """Anthropic's tool results are blocks of a user message."""
    has_results = False
    for number, block in enumerate(content if isinstance(content, list) else ()):
        if isinstance(block, dict) and block.get("type") == "tool_result":
            has_results, place = True, (index, "content", number, "content")
            yield _result(block.get("content"), block.get("tool_use_id"), place)
    if (text := text_of(content)) or not has_results:
        yield Message(role, text, place=(index, "content"), blocks=_blocks(content))


def _result(content: Any, call_id: Any, place: tuple[int | str, ...]) -> Message:
    blocks = _blocks(content)
    return Message("tool", text_of(content) or "\n".join(blocks), (), name_or_none(call_id), place, blocks)


def _blocks(content: Any) -> tuple[str, ...]:
    return (
        tuple(block[name] for block, name in text_fields(content) if block[name]) if isinstance(content, list) else ()
    )
