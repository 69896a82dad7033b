"""What MLflow is told of a run. It is also saved beside the head, so an outage loses nothing."""

import re
from typing import Any

from pydantic import BaseModel, Field

from raypruner.support.errors import redact


class RunRecord(BaseModel):
    format_version: int = 1
    name: str
    parameters: dict[str, str]
    epochs: list[dict[str, float]] = []
    metrics: dict[str, float] = {}
    tags: dict[str, str] = {}
    run_id: str | None = Field(default=None, pattern=r"^\w+$")
    logged: bool = False
    """Whether MLflow has all of it."""


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Put nested values under dotted keys, as overrides name them."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def flat_parameters(values: dict[str, Any]) -> dict[str, str]:
    """Flatten settings for MLflow, with no credentials and only the characters that it takes in a name."""
    return {re.sub(r"[^\w. -]", "_", name): redact(str(value)) for name, value in flatten(values).items()}
