"""Scores and guards together decide which lines an agent gets."""

from collections.abc import Sequence
from functools import lru_cache

from raypruner.logs.step import Step
from raypruner.pruning.guards import GuardConfig, may_hold_data, origin_of, required_lines
from raypruner.text.context import Needs, data_context, diff_context
from raypruner.text.diagnostics import Origin
from raypruner.text.markers import close_small_gaps, small_gaps_beside


def choose_lines(
    lines: Sequence[str], scores: Sequence[float], threshold: float, guards: GuardConfig, step: Step | None = None
) -> list[bool]:
    """Say which lines stay. Without its `step`, the output is taken for a command's."""
    origin, has_data = (origin_of(step), may_hold_data(step)) if step else (Origin.PROGRAM, True)
    required, needs = _guarded(tuple(lines), origin, has_data, guards)
    keep = [score > threshold or index in required for index, score in enumerate(scores)]
    if not any(kept and line.strip() for kept, line in zip(keep, lines, strict=True)):
        keep[max(range(len(lines)), key=lambda index: (bool(lines[index].strip()), scores[index]))] = True
    # Keeping a header can leave a gap shorter than its marker, and closing that can keep a line that needs another.
    keep = close_small_gaps(lines, keep)
    pending = [index for index, kept in enumerate(keep) if kept]
    while pending:
        index = pending.pop()
        for other in (*needs.get(index, ()), *small_gaps_beside(lines, keep, index)):
            if not keep[other]:
                keep[other] = True
                pending.append(other)
    return keep


@lru_cache(maxsize=2)  # a search for a threshold asks about one output many times
def _guarded(lines: tuple[str, ...], origin: Origin, has_data: bool, guards: GuardConfig) -> tuple[set[int], Needs]:
    needs = data_context(lines) if guards.data_context and has_data else {}
    if guards.diff_headers:
        needs |= diff_context(lines)
    return required_lines(lines, origin, guards), needs
