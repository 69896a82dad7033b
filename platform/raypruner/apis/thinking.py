"""Claude 5.1 and later bind a thinking block to all that came before it.

Pruning an output after the model has thought about it would fail every later request of the run.
"""

import re

from raypruner.apis.conversation import Conversation
from raypruner.logs.chat import objects

REFUSAL = "bound to a different conversation"
_CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d{1,2})(?!\d)(?:[-.](\d)(?!\d))?")


def has_bound_thinking(conversation: Conversation, model_binds: bool = False) -> bool:
    """`model_binds` is for a model whose name does not tell."""
    version, thinking = _CLAUDE_VERSION.search(conversation.model), conversation.body.get("thinking")
    model_binds |= bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 1))
    model_binds |= isinstance(thinking, dict) and bool(thinking.get("block_binding"))
    return model_binds and any(
        item.get("thinking_blocks")  # as gateways carry them in OpenAI's formats
        or item.get("reasoning_details")
        or item.get("type") == "reasoning"
        or any(block.get("type") in ("thinking", "redacted_thinking") for block in objects(item.get("content")))
        for item in objects(conversation.items)
    )
