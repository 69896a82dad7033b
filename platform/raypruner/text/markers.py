"""A pruned text is its kept lines, with a marker for each gap."""

from collections.abc import Iterator, Sequence
from itertools import groupby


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


def render(lines: Sequence[str], keep: Sequence[bool]) -> str:
    return "".join(
        "".join(lines[start:stop]) if kept else _marker(lines, start, stop) for kept, start, stop in _stretches(keep)
    )
