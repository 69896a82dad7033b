"""A client of `POST /prune` that never fails: whatever goes wrong on the way, the output comes back whole."""

import asyncio
import difflib
import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import httpx

from raypruner.support.addresses import DEFAULT_URL, KEY_HEADER, KEY_VARIABLE, URL_VARIABLE, is_loopback
from raypruner.support.errors import summary

# Just past the server's default deadline, so that its reason arrives.
_TIMEOUT_S = 65.0
_CONNECT_TIMEOUT_S = 3.0
Record = Mapping[str, Any]
# The server ignores the last two, which clients of SWE-Pruner Pro's server send.
FIELDS = (
    "thought", "next_turn", "threshold", "recall", "budget", "pruner_backend", "context_focus_question",
    "tools", "output_format",
)  # fmt: skip


@dataclass(frozen=True)
class Answer:
    text: str
    """The text to give the model."""
    skipped: str | None = None
    """Why it is the original: a reason of the server's, `refused` or `unavailable`."""
    error: str | None = None
    seconds: float = 0.0
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    """The server's whole answer."""


def connection(url: str | None, api_key: str | None, caller: str | None, timeout: float) -> dict[str, Any]:
    """Return the arguments of an httpx client."""
    url = url or os.environ.get(URL_VARIABLE) or DEFAULT_URL
    headers = {KEY_HEADER: api_key or os.environ.get(KEY_VARIABLE), "x-api-key": caller}
    return {
        "base_url": url,
        "headers": {name: value.strip() for name, value in headers.items() if value},
        "timeout": httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_S)),
        "trust_env": not is_loopback(httpx.URL(url).host),  # HTTP_PROXY must not get what is meant for this machine
    }


class Client:
    def __init__(
        self, url: str | None = None, api_key: str | None = None, caller: str | None = None, timeout: float = _TIMEOUT_S
    ) -> None:
        """`caller` is any secret. Only a client that gives the same one can fetch the text that was left out."""
        self._http = httpx.Client(**connection(url, api_key, caller, timeout))

    def prune(self, output: str, tool_call: Any, history: Sequence[Any] = (), **fields: Any) -> Answer:
        """Prune one output. The call and the history are OpenAI's, Anthropic's or LangChain's, as dicts or objects.

        `fields` are those of the request, such as `thought`, `next_turn` and `recall`. Any other raises TypeError.
        """
        check_fields(fields)
        started = time.monotonic()
        try:
            return _answer(output, self._http.post("/prune", **_request(output, tool_call, history, fields)), started)
        except Exception as error:
            return _unavailable(output, error, started)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    def __init__(
        self, url: str | None = None, api_key: str | None = None, caller: str | None = None, timeout: float = _TIMEOUT_S
    ) -> None:
        self._http, self._timeout = httpx.AsyncClient(**connection(url, api_key, caller, timeout)), timeout

    async def prune(self, output: str, tool_call: Any, history: Sequence[Any] = (), **fields: Any) -> Answer:
        check_fields(fields)
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):  # the wait for a free connection counts too
                response = await self._http.post("/prune", **_request(output, tool_call, history, fields))
            return _answer(output, response, started)
        except Exception as error:
            return _unavailable(output, error, started)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def check_fields(fields: Record) -> None:
    """The server ignores fields that it does not know, so a misspelt one would go unnoticed."""
    for name in fields:
        if name not in FIELDS:
            close = difflib.get_close_matches(name, FIELDS, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(FIELDS)}"
            raise TypeError(f"prune() got an unexpected keyword argument {name!r}; {hint}")


def _request(output: str, tool_call: Any, history: Sequence[Any], fields: Record) -> dict[str, Any]:
    record = {"history": list(history), "tool_call": tool_call, "tool_response": output, **fields}
    # Not httpx's own encoder, which fails on lone surrogates. SDKs give their messages as pydantic models.
    content = json.dumps(record, default=lambda model: model.model_dump(mode="json"))
    return {"content": content, "headers": {"content-type": "application/json"}}


def _answer(output: str, response: httpx.Response, started: float) -> Answer:
    seconds = time.monotonic() - started
    if not response.is_success:
        details = response.json() if "json" in response.headers.get("content-type", "") else {}
        reason = details.get("skipped") or ("refused" if response.is_client_error else "unavailable")
        return Answer(output, reason, f"{response.status_code}: {details.get('detail')}", seconds)
    details = response.json()
    text = details["pruned_code"]
    if not isinstance(text, str) or (output and not text) or details["original_chars"] != len(output):
        raise ValueError("the answer is not for this output")
    return Answer(text, details.get("skipped"), details.get("error_msg"), seconds, details)


def _unavailable(output: str, error: Exception, started: float) -> Answer:
    # Its message would quote the header, which may be a key.
    cause = "a header holds characters that HTTP forbids" if isinstance(error, httpx.LocalProtocolError) else error
    detail = f"{type(error).__name__}: {summary(ValueError(cause))}"
    return Answer(output, "unavailable", detail, time.monotonic() - started)
