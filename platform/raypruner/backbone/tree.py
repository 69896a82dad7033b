"""Finding shared prefixes by token ids, and dealing the distinct tokens out into passes."""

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
        """From the root down."""
        found, segment = [], self.parent
        while segment:
            found.append(segment)
            segment = segment.parent
        return found[::-1]


def plan_passes(prompts: Sequence[np.ndarray], pass_tokens: int) -> list[list[Segment]]:
    """The prompts' prefix tree in depth-first order, cut into passes of at most `pass_tokens`.

    In that order, all that later passes need of earlier ones lies on the path to the next segment.
    """
    order = sorted(range(len(prompts)), key=lambda index: prompts[index].tobytes())
    shared = [_common_length(prompts[a], prompts[b]) for a, b in pairwise(order)]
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


def _branches(shared: Sequence[int], low: int, high: int, depth: int) -> Iterator[tuple[int, int]]:
    return pairwise([low, *(index + 1 for index in range(low, high - 1) if shared[index] == depth), high])


def _common_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differs = a[:length] != b[:length]
    return int(differs.argmax()) if differs.any() else length
