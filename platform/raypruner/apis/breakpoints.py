"""Keeping a provider's prompt cache warm, where it is written only at breakpoints.

Agents and providers put the breakpoint on the last message. An output there is pruned in the next request,
so that entry would be paid for and never read.
"""

import re
from collections.abc import Iterator
from typing import Any

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.chat import objects

OPENAI_MARK = "prompt_cache_breakpoint"
_ANTHROPIC_MARK = "cache_control"
_CACHEABLE = ("text", "image", "document", "tool_use", "tool_result")
_GPT_VERSION = re.compile(r"(?:^|/)gpt-(\d)(?:\.(\d+))?(?!\d)")


def move_anthropic_breakpoints(conversation: Conversation, unstable: Output) -> bool:
    """Put the breakpoints from `unstable` on onto the last block before it. Their number never grows."""
    if "messages" not in conversation.body:
        return False
    index = int(unstable.place[0])
    before, after = conversation.items[:index], conversation.items[index:]
    if len(unstable.place) > 2:  # a block among others
        blocks, number = after[0]["content"], unstable.place[2]
        before, after = [*before, {"content": blocks[:number]}], [*blocks[number:], *after[1:]]
    # One on the request itself stands for one on its last block.
    marked = [holder for holder in (*_with_blocks(after), conversation.body) if holder.get(_ANTHROPIC_MARK)]
    if not marked or (target := _last_cacheable(before, on_tool_messages="role" in marked[0])) is None:
        return False
    marks = [holder.pop(_ANTHROPIC_MARK) for holder in marked]
    # The API wants longer lifetimes first, so the first mark has the longest, and fits after those that stay.
    target[_ANTHROPIC_MARK] = target.get(_ANTHROPIC_MARK) or marks[0]
    return True


def add_openai_breakpoints(conversation: Conversation) -> bool:
    """Mark each output that the model has read. OpenAI writes the latest marks only, and matches the others."""
    options = conversation.body.get("prompt_cache_options")
    if isinstance(options, dict):
        wanted = options.get("mode") != "explicit"  # else the agent decides what is cached
    else:
        version = _GPT_VERSION.search(conversation.model)
        wanted = bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))
    added = False
    for index in {int(output.place[0]) for output in conversation.outputs if wanted and output.turns_since}:
        item = conversation.items[index]
        kind = "text" if "messages" in conversation.body else "input_text"
        field = "output" if item.get("type") in ("function_call_output", "custom_tool_call_output") else "content"
        if (blocks := _as_blocks(item, field, kind)) and blocks[-1].get("type") == kind:
            blocks[-1].setdefault(OPENAI_MARK, {"mode": "explicit"})
            added = True
    return added


def _with_blocks(items: Any) -> Iterator[Any]:
    for item in objects(items):
        yield from _with_blocks(item.get("content"))
        yield item


def _last_cacheable(items: list[Any], on_tool_messages: bool) -> Any:
    for item in reversed(objects(items)):
        if on_tool_messages and item.get("role") == "tool":  # as LiteLLM takes them
            return item
        for block in reversed(_as_blocks(item, "content", "text")):
            if block.get("type") in _CACHEABLE and block.get("text") != "":
                return block
    return None


def _as_blocks(item: Any, field: str, kind: str) -> list[Any]:
    """A string cannot carry a mark."""
    if isinstance(text := item.get(field), str) and text.strip():
        item[field] = [{"type": kind, "text": text}]
    return objects(item.get(field))
