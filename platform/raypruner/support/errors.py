"""The one error type that is shown to users without a traceback."""

import re
from typing import Any

from raypruner.support.extras import EXTRAS, advice, is_installed

_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")


class UserError(Exception):
    """A fault in the input or the set-up. Its message is one line that names the cause."""


def require(condition: object, message: str) -> None:
    """Check a setting. Raises ValueError, which pydantic reports with the key's path."""
    if not condition:
        raise ValueError(message)


def require_extra(extra: str) -> None:
    if missing := next((module for module in EXTRAS[extra] if not is_installed(module)), None):
        raise UserError(advice(missing, extra))


def redact(text: str) -> str:
    """Hide the credentials of any URL in the text."""
    return _URL_PASSWORD.sub("***@", text)


def summary(error: BaseException) -> str:
    """Put a library's error in one short line."""
    if isinstance(error, ModuleNotFoundError) and (remedy := advice(error.name or "")):
        return remedy
    lines = str(error).strip().splitlines()
    return redact(lines[0])[:300] if lines else type(error).__name__


def first_problem(error: Any) -> str:
    """Describe the first problem of a pydantic ValidationError as `key.path: reason`, without quoting the input."""
    problem = error.errors()[0]
    unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    reason = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
    path = ".".join(str(part) for part in problem["loc"])
    return f"{path}: {reason}" if path else reason
