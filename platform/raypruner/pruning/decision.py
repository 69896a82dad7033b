"""Scores and guards together decide which lines an agent gets."""

from collections.abc import Sequence

from raypruner.pruning.guards import GuardConfig, diff_headers, json_lines
from raypruner.text.diagnostics import error_lines
from raypruner.text.markers import close_small_gaps


def choose_lines(lines: Sequence[str], scores: Sequence[float], threshold: float, guards: GuardConfig) -> list[bool]:
    keep = [score > threshold for score in scores]

    def also_keep(indices: set[int]) -> None:
        for index in indices:
            keep[index] = True

    if guards.error_lines:
        also_keep(error_lines(lines))
    if guards.json:
        also_keep(json_lines(lines))
    if not any(kept and line.strip() for kept, line in zip(keep, lines, strict=True)):
        also_keep({max(range(len(lines)), key=lambda index: (bool(lines[index].strip()), scores[index]))})
    # Keeping a header can leave a small gap, and closing a gap can keep a hunk line.
    while True:
        keep = close_small_gaps(lines, keep)
        headers = diff_headers(lines, keep) if guards.diff_headers else set()
        if all(keep[index] for index in headers):
            return keep
        also_keep(headers)
