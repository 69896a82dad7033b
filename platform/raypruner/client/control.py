"""The calls behind `raypruner fetch`, `savings` and `swap-head`. Unlike pruning, they fail aloud."""

from typing import Any

import httpx

from raypruner.client.http import connection
from raypruner.support.errors import UserError, redact

# A swap may have to download a backbone.
_TIMEOUT_S = 3600


class NotFound(UserError):
    pass


def host_of(url: str) -> str:
    try:
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed.host
    except httpx.InvalidURL:
        pass
    raise UserError(f"--url: expected one such as http://127.0.0.1:8000, not {redact(url)}")


def ask(url: str, method: str, path: str, api_key: str | None = None, caller: str | None = None, **request: Any) -> Any:
    host_of(url)
    try:
        with httpx.Client(**connection(url, api_key, caller, _TIMEOUT_S)) as client:
            response = client.request(method, path, **request)
        answer = response.json()
    except httpx.HTTPError as error:
        raise UserError(
            f"--url: no answer from {redact(url)} ({type(error).__name__}); is the server running?"
        ) from None
    except ValueError:
        answer = None
    if response.is_success and answer is not None:
        return answer
    if not (isinstance(answer, dict) and "detail" in answer):
        raise UserError(f"--url: {redact(url)} answers {response.status_code}, and not as raypruner does")
    raise (NotFound if response.status_code == 404 else UserError)(answer["detail"])
