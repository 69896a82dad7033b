"""OpenAI's Responses API."""

import re
from collections.abc import Sequence

from raypruner.apis.base import Body, CacheEdit, ChatApi, Place
from raypruner.apis.openai_chat import add_breakpoints, takes_breakpoints
from raypruner.logs.chat import Item


class OpenAiResponses(ChatApi):
    name, maker, history_field = "openai_responses", "openai", "input"
    paths = re.compile(r"/responses(?P<counts>/compact|/input_tokens)?$")

    def has_thinking(self, item: Item) -> bool:
        return item.get("type") == "reasoning"

    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        marked = takes_breakpoints(body, model) and add_breakpoints(body["input"], settled, "input_text")
        return CacheEdit(marked, marked)
