"""Where a request goes. It may choose among the addresses in the settings, and can never give one."""

import functools
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

import httpx
from fastapi import HTTPException, Request

from raypruner.apis.routes import route_of
from raypruner.proxy.settings import AUTO, MAKERS, ServeSettings

# These keys of a request's scope hold what the path prefix of `raypruner run` said.
LAUNCH_KEY, UPSTREAM_KEY = "raypruner.launch", "raypruner.upstream"
_RUN_PREFIX = re.compile(rb"/raypruner/run/([\w-]{1,100})/([\w-]{1,100})(?=/|\Z)")

_KEY_SHAPES = {
    "anthropic": re.compile(r"sk-ant-"),
    "openai": re.compile(r"sk-(?:proj|svcacct|admin)-|sk-\w*T3BlbkFJ"),
    "another provider": re.compile(r"AWS4-|ABSK|bedrock-api-key-|ya29\.|AIza|sk-or-"),
}
_HEADERS = {
    "anthropic": ("x-api-key", "anthropic-version"),
    "openai": ("openai-organization", "openai-project", "openai-beta", "chatgpt-account-id", "originator"),
    "another provider": ("api-key", "x-goog-api-key"),
}
_parsed = functools.cache(httpx.URL)


def without_run_prefix(http: Request) -> Request | None:
    """Return a request to `/raypruner/run/RUN/NAME/rest` as one to `/rest`, and None for any other."""
    if not (prefix := _RUN_PREFIX.match(path := _raw_path(http))):
        return None
    rest, tags = path[prefix.end() :], {LAUNCH_KEY: prefix[1].decode(), UPSTREAM_KEY: prefix[2].decode()}
    return Request({**http.scope, **tags, "raw_path": rest, "path": unquote(rest.decode("latin-1"))}, http.receive)


def url_for(http: Request, credentials: Mapping[str, str], settings: ServeSettings) -> httpx.URL:
    """Only the path and the query come from the request."""
    path = _raw_path(http)
    if path[:1] not in (b"/", b"") or ".." in http.scope["path"].split("/"):
        raise HTTPException(400, "the path must start with / and hold no ..")
    name = _choose_upstream(http, credentials, settings) if settings.upstream == AUTO else None
    url = _parsed(settings.upstreams[name] if name else settings.upstream or "")
    base = url.raw_path.partition(b"?")[0].rstrip(b"/")
    # Both base URLs were written with /v1, or the agent's was and ChatGPT's has none.
    if path.startswith(b"/v1/") and (base.endswith(b"/v1") or name == "chatgpt"):
        path = path.removeprefix(b"/v1")
    query = b"&".join(filter(None, (url.query, http.scope["query_string"])))
    try:
        return url.copy_with(raw_path=(base + path or b"/") + (b"?" + query if query else b""))
    except (httpx.InvalidURL, UnicodeError):
        raise HTTPException(400, "the path is not that of a URL") from None


def _choose_upstream(http: Request, credentials: Mapping[str, str], settings: ServeSettings) -> str:
    name = http.scope.get(UPSTREAM_KEY, AUTO)
    if name != AUTO and name not in settings.upstreams:
        raise HTTPException(404, f"no upstream is named {name}")
    if name != AUTO and name not in MAKERS:  # the user's own base URL takes whatever the agent sends it
        return name
    is_chatgpt = "chatgpt-account-id" in http.headers
    makers = {maker for maker, shape in _KEY_SHAPES.items() if any(map(shape.match, credentials.values()))}
    makers |= {"openai"} if is_chatgpt else set()
    makers |= _makers_by_form(http, credentials) if name == AUTO else {"openai" if name == "chatgpt" else name}
    if len(makers) > 1:
        both = " and ".join(sorted(makers))
        raise HTTPException(400, f"the route and the credential point to {both}, so the request was sent to neither")
    if not makers & MAKERS.keys():
        raise HTTPException(404, "this request shows neither Anthropic nor OpenAI as its maker; name an --upstream")
    return name if name != AUTO else "chatgpt" if is_chatgpt else makers.pop()


def _makers_by_form(http: Request, credentials: Mapping[str, str]) -> set[str]:
    """Return every maker that the route or a header points to."""
    present = {name for name in http.headers if name != "x-api-key"} | credentials.keys()
    makers = {maker for maker, names in _HEADERS.items() if present.intersection(names)}
    if route := route_of(http.method, http.scope["path"]):
        makers.add(route.maker)
    # Anthropic's clients always give their version, so without it such a key or client is OpenAI's.
    has_openai_key = re.match(r"sk-(?!ant-)", credentials.get("authorization", ""))
    if "anthropic-version" not in present and (has_openai_key or "OpenAI/" in http.headers.get("user-agent", "")):
        makers.add("openai")
    return makers


def _raw_path(http: Request) -> bytes:
    return http.scope.get("raw_path") or quote(http.scope["path"]).encode()
