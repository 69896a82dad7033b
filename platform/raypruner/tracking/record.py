"""What MLflow is told of a run. It is also saved beside the head, so an outage loses nothing."""

from typing import Any

from pydantic import BaseModel

from raypruner.errors import redact


class RunRecord(BaseModel):
    format_version: int = 1
    name: str
    parameters: dict[str, str]
    epochs: list[dict[str, float]] = []
    metrics: dict[str, float] = {}


def flat_parameters(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Under the keys that override them, with no credentials."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        nested = isinstance(value, dict)
        flat |= flat_parameters(value, f"{prefix}{name}.") if nested else {prefix + name: redact(str(value))}
    return flat
