"""The chat APIs, and which one a request belongs to."""

from dataclasses import dataclass

from raypruner.apis.anthropic_messages import AnthropicMessages
from raypruner.apis.base import Body, ChatApi
from raypruner.apis.openai_chat import OpenAiChat
from raypruner.apis.openai_responses import OpenAiResponses

# The more particular first.
APIS: tuple[ChatApi, ...] = (AnthropicMessages(), OpenAiChat(), OpenAiResponses())


@dataclass(frozen=True)
class Route:
    api: ChatApi
    maker: str


def route_of(method: str, path: str) -> Route | None:
    """Return None for a request that carries no chat history."""
    return next(
        (Route(api, api.maker) for api in APIS if method == "POST" and api.paths.search(path.rstrip("/"))), None
    )


def api_of(body: Body) -> ChatApi:
    """Tell the API by the shape of a request."""
    return next((api for api in APIS if api.recognises(body)), APIS[-1])
