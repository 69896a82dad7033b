"""A LiteLLM callback that prunes the tool outputs of each request."""

import asyncio
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from raypruner.library.messages import prune_messages

_HISTORY_KEYS = {
    "acompletion": "messages",
    "anthropic_messages": "messages",
    "responses": "input",
    "aresponses": "input",
}


class PruningCallback(CustomLogger):
    def __init__(self, **settings: Any) -> None:
        """`settings` are those of `prune_messages`."""
        super().__init__()
        self._settings = settings
        prune_messages([], **settings)  # a bad setting fails now, and the first request does not wait for the head

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> dict[str, Any]:
        key = _HISTORY_KEYS.get(getattr(call_type, "value", ""))
        return (kwargs | await asyncio.to_thread(self._pruned, kwargs, key)) if key else kwargs

    def log_pre_api_call(self, model: str, messages: Any, kwargs: Any) -> None:
        """LiteLLM calls no other hook for a plain `completion()`. This one sees the body that is about to be sent."""
        body = kwargs["additional_args"].get("complete_input_dict")
        if kwargs["call_type"] == "completion" and isinstance(body, dict):
            body.update(self._pruned(body, "messages"))

    def _pruned(self, request: dict[str, Any], key: str) -> dict[str, Any]:
        if not isinstance(request.get(key), list):
            return {}
        model, system = request.get("model", ""), request.get("system")
        return {key: prune_messages(request[key], model=model, system=system, **self._settings)}
