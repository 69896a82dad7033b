"""The chat APIs, and which one a request belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from raypruner.apis.anthropic_messages import AnthropicMessages, VertexMessages
from raypruner.apis.base import Body, ChatApi
from raypruner.apis.bedrock import BedrockConverse, BedrockCountTokens, BedrockInvoke
from raypruner.apis.openai_chat import OpenAiChat
from raypruner.apis.openai_responses import OpenAiResponses

# Without a route, the first that recognises a body gets it.
APIS: tuple[ChatApi, ...] = (
    AnthropicMessages(),
    VertexMessages(),
    BedrockInvoke(),
    BedrockConverse(),
    BedrockCountTokens(),
    OpenAiChat(),
    OpenAiResponses(),
)


@dataclass(frozen=True)
class Route:
    api: ChatApi
    maker: str
    """The route is served by `openai`, `anthropic`, `vertex` or `bedrock`."""
    generates: bool = True
    """False on a route that only counts or compacts the history, so that the agent's model takes no turn."""
    model: str = ""
    """Vertex and Bedrock name the model in the path."""


def route_of(method: str, path: str) -> Route | None:
    """Return None for a request that carries no chat history."""
    for api in APIS if method == "POST" else ():
        if found := api.paths.search(unquote(path).rstrip("/")):
            parts = found.groupdict()
            return Route(api, api.maker, not parts.get("counts"), parts.get("model") or "")
    return None


def api_of(body: Body) -> ChatApi:
    """Tell the API by the shape of a request."""
    return next((api for api in APIS if api.recognises(body)), APIS[-1])


def is_signed(headers: Mapping[str, str]) -> bool:
    """AWS's signature covers the body, which must then go on as it came. A bearer token does not."""
    return headers.get("authorization", "").startswith("AWS4-")
