"""The interface of a chat API."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from raypruner.logs.chat import Item, objects, to_messages
from raypruner.logs.step import Message

Body = dict[str, Any]
Place = tuple[int | str, ...]


class CacheEdit(NamedTuple):
    changed: bool = False
    marked: bool = False
    """The body has gained OpenAI's breakpoints, which an upstream may refuse."""


class ChatApi(ABC):
    name: str
    maker: str
    paths: re.Pattern[str]
    """The pattern matches the end of a path. Its optional groups `counts` and `model` fill in the `Route`."""
    history_field = "messages"

    def recognises(self, body: Body) -> bool:
        return bool(body.get(self.history_field))

    def unpack(self, body: Body) -> Body:
        """Return the request, which some routes wrap in another."""
        return body

    def pack(self, body: Body, request: Body) -> None:  # noqa: B027
        """Put a changed request back, if `unpack` made a copy."""

    def messages(self, body: Body, items: list[Any]) -> list[Message]:
        """Parse the history. Outputs are read and written at each message's `place` among the items."""
        return to_messages(items, body.get("system") or body.get("instructions"))

    @abstractmethod
    def has_thinking(self, item: Item) -> bool: ...

    @abstractmethod
    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        """Keep breakpoints before the `unstable` output, which may still change. The `settled` ones may gain one."""


def as_blocks(item: Any, field: str, kind: str) -> list[Any]:
    """Turn a string into a block, since only a block can carry a breakpoint."""
    if isinstance(text := item.get(field), str) and text.strip():
        item[field] = [{"type": kind, "text": text}]
    return objects(item.get(field))
