"""`POST /prune`: the request and answer of SWE-Pruner Pro's server, and our additions."""

import time
from typing import Any, Literal

from pydantic import Field

from raypruner.logs.records import StepRecord
from raypruner.pruning.pruner import Pruned, Pruner


class PruneRequest(StepRecord):
    """Other fields that clients send (`tools`, `context_focus_question`, `output_format`) are ignored."""

    threshold: float | None = Field(None, ge=0, le=1)
    pruner_backend: Literal["", "ours"] | None = None


def answer(pruner: Pruner, request: PruneRequest, deadline: float | None = None) -> dict[str, Any]:
    started = time.monotonic()
    pruned = pruner.prune(request.step(), request.threshold, deadline)
    return describe(pruner, request.tool_response, pruned, time.monotonic() - started)


def describe(pruner: Pruner, original: str, pruned: Pruned, seconds: float, error: str | None = None) -> dict[str, Any]:
    original_tokens = pruner.prompts.tokens.count(original)
    return {
        "pruned_code": pruned.text,
        "kept_lines": pruned.kept_lines,
        "original_lines": len(pruned.line_scores),
        "kept_line_count": len(pruned.kept_lines),
        "original_chars": len(original),
        "pruned_chars": len(pruned.text),
        "original_tokens": original_tokens,
        "pruned_tokens": original_tokens if pruned.text == original else pruner.prompts.tokens.count(pruned.text),
        "latency_ms": round(seconds * 1000, 2),
        "error_msg": error,
        "line_scores": pruned.line_scores,
        "skipped": pruned.skipped,
    }
