"""Anthropic's Messages API, and the same on Vertex AI."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from raypruner.apis.base import Body, CacheEdit, ChatApi, Place, as_blocks
from raypruner.logs.chat import Item, mapping, objects

THINKING_REFUSAL = "bound to a different conversation"
_MARK = "cache_control"
_CACHEABLE = ("text", "image", "document", "tool_use", "tool_result")
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?", re.IGNORECASE)
_UNVERSIONED = re.compile(r"(?:^|claude-)(?:fable|mythos|opus|sonnet|haiku)\b|application-inference-profile/")


class AnthropicMessages(ChatApi):
    name, maker = "anthropic", "anthropic"
    # OpenAI's threads have messages too.
    paths = re.compile(r"^(?!.*/(?:threads|chat/completions)/).*/messages(?P<counts>/count_tokens)?$")

    def recognises(self, body: Body) -> bool:
        return any(_has_block(item, "tool_use", "tool_result") for item in objects(body.get("messages")))

    def has_thinking(self, item: Item) -> bool:
        return _has_block(item, "thinking", "redacted_thinking")

    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        return CacheEdit(unstable is not None and _move_breakpoints(body, unstable))


class VertexMessages(AnthropicMessages):
    maker = "vertex"
    paths = re.compile(
        r"/publishers/anthropic/models/(?:(?P<counts>count-tokens)|(?P<model>[^/:]+)):(?:rawPredict|streamRawPredict)$"
    )


def binds_thinking(body: Body, model: str) -> bool:
    """Claude 5.1 and later refuse a thinking block once anything before it has changed, through any API.

    An alias or an inference profile, whose name has no version, is taken for such a model.
    """
    version = _CLAUDE_VERSION.search(model)
    by_name = (int(version[1]), int(version[2] or 0)) >= (5, 1) if version else _UNVERSIONED.search(model)
    return bool(by_name or mapping(body.get("thinking")).get("block_binding"))


def clears_outputs(body: Body) -> bool:
    """Tell whether the request asks the server to drop old tool results."""
    edits = objects(mapping(body.get("context_management")).get("edits"))
    return any(str(edit.get("type")).startswith("clear_tool_uses") for edit in edits)


def _has_block(item: Item, *kinds: str) -> bool:
    return any(block.get("type") in kinds for block in objects(item.get("content")))


def _move_breakpoints(body: Body, unstable: Place) -> bool:
    """Put the breakpoints from `unstable` on onto the last block before it. Their number never grows.

    Agents mark the last message. An output there is pruned in the next request, so that entry would never be read.
    """
    before, after = body["messages"][: unstable[0]], body["messages"][unstable[0] :]
    if len(unstable) > 2:  # a block among others
        blocks, number = after[0]["content"], unstable[2]
        before, after = [*before, {"content": blocks[:number]}], [*blocks[number:], *after[1:]]
    # One on the request itself stands for one on its last block.
    marked = [holder for holder in (*_with_blocks(after), body) if holder.get(_MARK)]
    if not marked or (target := _last_cacheable(before, on_tool_messages="role" in marked[0])) is None:
        return False
    marks = [holder.pop(_MARK) for holder in marked]
    # The API wants longer lifetimes first, so the first mark has the longest, and fits after those that stay.
    target[_MARK] = target.get(_MARK) or marks[0]
    return True


def _with_blocks(items: Any) -> Iterator[Any]:
    for item in objects(items):
        yield from _with_blocks(item.get("content"))
        yield item


def _last_cacheable(items: list[Any], on_tool_messages: bool) -> Any:
    for item in reversed(objects(items)):
        if on_tool_messages and item.get("role") == "tool":  # as LiteLLM takes them
            return item
        for block in reversed(as_blocks(item, "content", "text")):
            if block.get("type") in _CACHEABLE and block.get("text") != "":
                return block
    return None
