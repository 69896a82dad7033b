"""A pruned text is its kept lines, with a marker for each gap."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

# No marker has this many characters, so a gap of this many lines is longer than its marker.
_LONGEST_MARKER = 60


def _stretches(keep: Sequence[bool]) -> Iterator[tuple[bool, int, int]]:
    start = 0
    for kept, members in groupby(keep):
        stop = start + sum(1 for _ in members)
        yield kept, start, stop
        start = stop


def _marker(lines: Sequence[str], start: int, stop: int) -> str:
    ending = "\n" if lines[stop - 1].endswith("\n") else ""
    return f"(filtered {stop - start} lines: {start + 1}-{stop}){ending}"


def close_small_gaps(lines: Sequence[str], keep: Sequence[bool]) -> list[bool]:
    """Keep every gap that is no longer than its marker would be."""
    closed: list[bool] = []
    for kept, start, stop in _stretches(keep):
        closed += [kept or sum(map(len, lines[start:stop])) <= len(_marker(lines, start, stop))] * (stop - start)
    return closed


def small_gaps_beside(lines: Sequence[str], keep: Sequence[bool], line: int) -> list[int]:
    """Return the lines of the gaps just above and below a kept line, where those are no longer than their markers."""
    found: list[int] = []
    for side in (range(line - 1, -1, -1), range(line + 1, len(lines))):
        gap = list(takewhile(lambda index: not keep[index], side[:_LONGEST_MARKER]))
        if gap and sum(len(lines[index]) for index in gap) <= len(_marker(lines, min(gap), max(gap) + 1)):
            found += gap
    return found


def render(lines: Sequence[str], keep: Sequence[bool]) -> str:
    return "".join(
        "".join(lines[start:stop]) if kept else _marker(lines, start, stop) for kept, start, stop in _stretches(keep)
    )
