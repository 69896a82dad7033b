"""Finding shared prefixes by token ids, and dividing the distinct tokens into passes."""

import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

# Every segment gathers the keys of its whole path, so many short ones deep in a run need a bound too.
_PATH_TOKENS_PER_PASS_TOKEN = 16


@dataclass(frozen=True, eq=False)
class Segment:
    """Tokens that the same prompts share at the same position."""

    tokens: np.ndarray
    start: int
    parent: "Segment | None"
    prompts: Sequence[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.tokens)

    def ancestors(self) -> list["Segment"]:
        """List the segments above this one, from the root down."""
        found, segment = [], self.parent
        while segment:
            found.append(segment)
            segment = segment.parent
        return found[::-1]


def plan_passes(prompts: Sequence[np.ndarray], pass_tokens: int) -> list[list[Segment]]:
    """Cut the prompts' prefix tree, in depth-first order, into passes of at most `pass_tokens`.

    In that order, all that later passes need of earlier ones lies on the path to the next segment.
    """
    order, shared = _sorted_with_overlaps(prompts)
    distinct = sum(map(len, prompts)) - sum(shared)
    # Even passes: a small last one would read every weight for a few tokens.
    size = -(-distinct // -(-distinct // pass_tokens)) if distinct else 0

    passes: list[list[Segment]] = []
    room = path_room = 0
    stack: list[tuple[int, int, Segment | None]] = [(0, len(order), None)] if order else []
    while stack:
        low, high, parent = stack.pop()
        tokens = prompts[order[low]]
        start, stop = parent.stop if parent else 0, min(shared[low : high - 1], default=len(tokens))
        while start < stop:
            if room <= 0 or path_room <= 0:
                passes.append([])
                room, path_room = size, pass_tokens * _PATH_TOKENS_PER_PASS_TOKEN
            parent = Segment(tokens[start : min(stop, start + room)], start, parent, order[low:high])
            passes[-1].append(parent)
            start, room, path_room = parent.stop, room - len(parent.tokens), path_room - parent.stop
        if high - low > 1:
            stack += reversed([(a, b, parent) for a, b in _branches(shared, low, high, stop)])
    return passes


def distinct_tokens(prompts: Sequence[np.ndarray]) -> int:
    return sum(map(len, prompts)) - sum(_sorted_with_overlaps(prompts)[1])


def partition(prompts: Sequence[np.ndarray], ranks: int) -> list[list[int]]:
    """Give each rank the indices of about equal work, parting as few shared prefixes as that allows."""
    order, shared = _sorted_with_overlaps(prompts)

    def fill(limit: int) -> list[list[int]]:
        parts: list[list[int]] = []
        load = 0
        for index, overlap in zip(order, [0, *shared], strict=False):
            load += len(prompts[index]) - overlap
            if not parts or load > limit:
                parts.append([])
                load = len(prompts[index])
            parts[-1].append(index)
        return parts

    parts = fill(bisect_left(range(sum(map(len, prompts))), True, key=lambda limit: len(fill(limit)) <= ranks))
    return parts + [[] for _ in range(ranks - len(parts))]


def partition_by_run(runs: Sequence[str], ranks: int) -> list[list[int]]:
    """Give each rank its indices, so that a run always goes to the rank that has its prefix."""
    homes = [zlib.crc32(run.encode()) % ranks for run in runs]
    return [[index for index, home in enumerate(homes) if home == rank] for rank in range(ranks)]


def _sorted_with_overlaps(prompts: Sequence[np.ndarray]) -> tuple[list[int], list[int]]:
    """Order the prompts so that shared prefixes are adjacent, and count the tokens that each shares with the next."""
    order = sorted(range(len(prompts)), key=lambda index: prompts[index].tobytes())
    return order, [common_length(prompts[a], prompts[b]) for a, b in pairwise(order)]


def _branches(shared: Sequence[int], low: int, high: int, depth: int) -> Iterator[tuple[int, int]]:
    return pairwise([low, *(index + 1 for index in range(low, high - 1) if shared[index] == depth), high])


def common_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    return int(differs.argmax()) if differs.any() else length
