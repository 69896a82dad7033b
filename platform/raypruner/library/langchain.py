"""A LangChain middleware that prunes the tool outputs of each request to the model."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, ToolMessage

from raypruner.library.messages import prune_messages
from raypruner.logs.chat import role_of


class PruningMiddleware(AgentMiddleware):
    """The model gets the pruned outputs, and the agent's state keeps the originals."""

    def __init__(self, **settings: Any) -> None:
        """`settings` are those of `prune_messages`."""
        self._settings = settings
        prune_messages([], **settings)  # a bad setting fails now, and the first request does not wait for the head

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        return handler(self._pruned(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(await asyncio.to_thread(self._pruned, request))

    def _pruned(self, request: ModelRequest) -> ModelRequest:
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", "")
        given = {"model": str(model), "system": request.system_prompt, **self._settings}
        pruned = prune_messages(list(map(_as_dict, request.messages)), **given)
        messages = [
            old.model_copy(update={"content": new["content"]}) if isinstance(old, ToolMessage) else old
            for old, new in zip(request.messages, pruned, strict=True)
        ]
        return request.override(messages=messages)


def _as_dict(message: AnyMessage) -> dict[str, Any]:
    """LangChain's own converter would split some messages in two, and drop blocks."""
    fields = message.model_dump(include={"content", "tool_calls", "tool_call_id"})
    return {"role": role_of({"type": message.type}) or "user", **fields}
