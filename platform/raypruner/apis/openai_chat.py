"""OpenAI's Chat Completions API. Gateways carry Claude's thinking and breakpoints in it too."""

import re
from collections.abc import Sequence

from raypruner.apis.anthropic_messages import AnthropicMessages
from raypruner.apis.base import Body, CacheEdit, ChatApi, Place, as_blocks
from raypruner.logs.chat import Item

OPENAI_MARK = "prompt_cache_breakpoint"
_GPT_VERSION = re.compile(r"(?:^|/)gpt-(\d)(?:\.(\d+))?(?!\d)")
_CLAUDE = AnthropicMessages()


class OpenAiChat(ChatApi):
    name, maker, paths = "openai_chat", "openai", re.compile(r"/chat/completions$")

    def has_thinking(self, item: Item) -> bool:
        return bool(item.get("thinking_blocks") or item.get("reasoning_details")) or _CLAUDE.has_thinking(item)

    def mark_cache(self, body: Body, model: str, unstable: Place | None, settled: Sequence[Place]) -> CacheEdit:
        moved = _CLAUDE.mark_cache(body, model, unstable, settled).changed
        marked = takes_breakpoints(body, model) and add_breakpoints(body["messages"], settled, "text")
        return CacheEdit(moved or marked, marked)


def takes_breakpoints(body: Body, model: str) -> bool:
    if isinstance(options := body.get("prompt_cache_options"), dict):
        return options.get("mode") != "explicit"  # else the agent decides what is cached
    version = _GPT_VERSION.search(model)
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def add_breakpoints(items: list[Item], settled: Sequence[Place], kind: str) -> bool:
    """Mark each settled output. OpenAI writes the latest marks only, and matches the others."""
    added = False
    for item in (items[int(place[0])] for place in settled):
        field = "output" if item.get("type") in ("function_call_output", "custom_tool_call_output") else "content"
        if (blocks := as_blocks(item, field, kind)) and blocks[-1].get("type") == kind:
            blocks[-1].setdefault(OPENAI_MARK, {"mode": "explicit"})
            added = True
    return added
