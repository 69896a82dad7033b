"""Headroom, through its makers' package. It rewrites text and chooses no lines, so only `replay` can judge it."""

import json
import logging
import os
import time
from collections.abc import Sequence
from importlib.metadata import distribution
from typing import Any

from raypruner.logs.step import Message


class Headroom:
    """It runs as its own proxy does by default: the `coding` profile, on the messages that are new in a request."""

    def __init__(self) -> None:
        # Headroom reads these on import. Offline, it reports no usage and downloads no model.
        os.environ.update(HEADROOM_BEACON="off", HEADROOM_OFFLINE="1", LITELLM_LOCAL_MODEL_COST_MAP="True")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it imports onnxruntime, which reports usage too
        os.environ.setdefault("HEADROOM_CCR_BACKEND", "memory")  # or it would keep the logs' outputs on disk
        from headroom import compress
        from headroom.agent_savings import apply_agent_savings_env_defaults

        # Even offline it would download tiktoken's vocabularies. LiteLLM, which it depends on, ships them.
        vocabularies = distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabularies)
        apply_agent_savings_env_defaults(os.environ, "coding")
        logging.getLogger("headroom").setLevel(logging.ERROR)
        self._compress, self.seconds, self.outputs = compress, 0.0, 0

    def rewrite(self, messages: Sequence[Message], frozen: int, model: str) -> dict[int, str]:
        """Return the new text of each tool output from `frozen` on that Headroom changes."""
        new = [place for place in range(frozen, len(messages)) if messages[place].role == "tool"]
        if not new:
            return {}
        request, started = list(map(_as_openai, messages)), time.perf_counter()
        options: dict[str, Any] = {"model": model} if model else {}
        sent = self._compress(request, savings_profile="coding", frozen_message_count=frozen, **options).messages
        self.seconds += time.perf_counter() - started
        self.outputs += len(new)
        return {place: sent[place]["content"] for place in new if sent[place]["content"] != messages[place].content}


def _as_openai(message: Message) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in message.calls
    ]
    fields = {"tool_calls": calls, "tool_call_id": message.call_id}
    return {"role": message.role, "content": message.content} | {name: one for name, one in fields.items() if one}
