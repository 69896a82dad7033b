"""`POST /prune`: the request and answer of SWE-Pruner Pro's server, and our additions."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from raypruner.baselines import usual_name
from raypruner.logs.records import StepRecord
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned, Pruner
from raypruner.pruning.target import Target
from raypruner.support.errors import require

_COUNTED_CHARS, _SAMPLE_CHARS = 500_000, 100_000


class PruneRequest(StepRecord):
    """Other fields that clients send (`tools`, `output_format`) are ignored."""

    threshold: float | None = Field(None, ge=0, le=1)
    recall: float | None = Field(None, gt=0, le=1)
    budget: float | None = Field(None, gt=0, le=1)
    pruner_backend: str | None = None
    context_focus_question: str | None = None

    @field_validator("pruner_backend")
    @classmethod
    def _check_backend(cls, name: str | None, info: ValidationInfo) -> str | None:
        enabled = ("ours", *(info.context or {}).get("backends", ()))
        require(
            not name or usual_name(name) in map(usual_name, enabled),
            f"not among those enabled here: {', '.join(enabled)}",
        )
        return name

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        self.target()
        return self

    def target(self) -> Target:
        return Target(self.threshold, self.recall, self.budget)

    def baseline(self) -> str | None:
        return usual_name(self.pruner_backend) if self.pruner_backend and self.pruner_backend != "ours" else None

    def step(self, origin: str = "request", with_reply: bool = False) -> Step:
        return replace(super().step(origin, with_reply), focus=self.context_focus_question or None)


def answer(pruner: Pruner, request: PruneRequest) -> dict[str, Any]:
    started = time.monotonic()
    pruned = pruner.prune(request.step(with_reply=True), request.target())
    return describe(pruner.scorer.count_tokens, request.tool_response, pruned, time.monotonic() - started)


def count_tokens(count: Callable[[str], int], text: str) -> int:
    """A very long text is scaled up from its start, since a tokenizer needs 100 times its size in memory."""
    return count(text) if len(text) <= _COUNTED_CHARS else count(text[:_SAMPLE_CHARS]) * len(text) // _SAMPLE_CHARS


def describe(
    count: Callable[[str], int], original: str, pruned: Pruned, seconds: float, error: str | None = None
) -> dict[str, Any]:
    original_tokens = count_tokens(count, original)
    line_count = original.count("\n", 0, -1) + bool(original)
    return {
        "pruned_code": pruned.text,
        "kept_lines": pruned.kept_lines,
        "original_lines": line_count,
        "kept_line_count": line_count if pruned.skipped else len(pruned.kept_lines),
        "original_chars": len(original),
        "pruned_chars": len(pruned.text),
        "original_tokens": original_tokens,
        "pruned_tokens": original_tokens if pruned.text == original else count_tokens(count, pruned.text),
        "latency_ms": round(seconds * 1000, 2),
        "error_msg": error,
        "line_scores": pruned.line_scores,
        "line_chances": pruned.chances,
        "quote_chances": pruned.quote_chances,
        "threshold": pruned.threshold,
        "skipped": pruned.skipped,
    }
