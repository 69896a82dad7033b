"""Amazon Bedrock: Claude's own format on the invoke routes, the Converse API, and token counting for both."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raypruner.apis.anthropic_messages import AnthropicMessages
from raypruner.apis.base import Body, CacheEdit, ChatApi, Place
from raypruner.logs.chat import Item, mapping, objects, to_messages
from raypruner.logs.step import Message

# An ARN holds slashes.
_MODEL = r"/model/(?P<model>.{1,2048})"


class BedrockInvoke(AnthropicMessages):
    maker, paths = "bedrock", re.compile(rf"{_MODEL}/invoke(?:-with-response-stream)?$")


class BedrockConverse(ChatApi):
    name, maker, paths = "bedrock_converse", "bedrock", re.compile(rf"{_MODEL}/converse(?:-stream)?$")

    def recognises(self, body: Body) -> bool:
        return any("toolUse" in block for item in objects(body.get("messages")) for block in _blocks(item))

    def messages(self, body: Body, items: list[Any]) -> list[Message]:
        messages = to_messages([_as_anthropic(mapping(item)) for item in items], body.get("system"))
        return [_with_own_place(message, items) for message in messages]

    def has_thinking(self, item: Item) -> bool:
        return any("reasoningContent" in block for block in _blocks(item))

    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        """A breakpoint is a block of its own. Those from the unstable output's message on become one before it."""
        index = int(unstable[0]) if unstable else 0
        if not index or not (before := _blocks(mapping(body["messages"][index - 1]))):
            return CacheEdit()
        points = []
        for item in filter(_blocks, objects(body["messages"][index:])):
            points += [block for block in _blocks(item) if "cachePoint" in block]
            item["content"][:] = [block for block in item["content"] if "cachePoint" not in mapping(block)]
        if points and "cachePoint" not in before[-1]:
            body["messages"][index - 1]["content"].append(points[0])
        return CacheEdit(bool(points))


class BedrockCountTokens(BedrockConverse):
    """The body holds a Converse request, or an invoke request in base64."""

    name, paths = "bedrock_count_tokens", re.compile(rf"{_MODEL}/(?P<counts>count-tokens)$")

    def unpack(self, body: Body) -> Body:
        given = mapping(body.get("input"))
        if encoded := mapping(given.get("invokeModel")).get("body"):
            return dict(mapping(json.loads(base64.b64decode(encoded))))
        return dict(mapping(given.get("converse")))

    def pack(self, body: Body, request: Body) -> None:
        if mapping(mapping(body.get("input")).get("invokeModel")).get("body") and request != self.unpack(body):
            body["input"]["invokeModel"]["body"] = base64.b64encode(json.dumps(request).encode()).decode()

    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        return CacheEdit()


def _blocks(item: Item) -> list[Item]:
    return objects(item.get("content"))


def _as_anthropic(item: Item) -> Item:
    content = item.get("content")
    return {**item, "content": [_anthropic_block(mapping(b)) for b in content]} if isinstance(content, list) else item


def _anthropic_block(block: Item) -> Item:
    if use := mapping(block.get("toolUse")):
        return {**use, "type": "tool_use", "id": use.get("toolUseId")}
    if result := mapping(block.get("toolResult")):
        return {**result, "type": "tool_result", "tool_use_id": result.get("toolUseId")}
    thought = mapping(mapping(block.get("reasoningContent")).get("reasoningText"))
    return {"thinking": thought.get("text")} if thought else block


def _with_own_place(message: Message, items: list[Any]) -> Message:
    place = message.place
    if len(place) == 4 and mapping(items[int(place[0])]["content"][place[2]].get("toolResult")):
        return replace(message, place=(*place[:3], "toolResult", "content"))
    return message
