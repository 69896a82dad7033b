"""Finding the stretches of an output that the model already has in its prompt."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raypruner.pruning.shown import SHORTEST_REPEAT, Earlier, View


class Repeat(NamedTuple):
    """The lines in `lines` are the same as those from `first` on in `source`."""

    lines: range
    source: Earlier
    first: int

    def part(self, lines: range) -> "Repeat":
        return Repeat(lines, self.source, self.first + lines.start - self.lines.start)


def find_repeats(new: View, earlier: Sequence[Earlier]) -> Iterator[Repeat]:
    """Yield the longest repeat at each place, in order. Of two that are as long, the later source wins."""
    views = ((one, one.view()) for one in reversed(earlier))
    sources = [(one, view) for one, view in views if not view.stretches.keys().isdisjoint(new.stretches)]
    start = 0
    while sources and start + SHORTEST_REPEAT <= len(new.exact):
        window = hash(tuple(new.exact[start : start + SHORTEST_REPEAT]))
        found = [
            Repeat(range(start, start + _shared_length(new, start, view, first)), source, first)
            for source, view in sources
            if (first := view.stretches.get(window)) is not None
        ]
        longest = max(found, key=lambda repeat: len(repeat.lines), default=None)
        if longest and longest.lines:
            yield longest
            start = longest.lines.stop
        else:
            start += 1


def _shared_length(new: View, start: int, old: View, first: int) -> int:
    most = min(len(new.exact) - start, len(old.exact) - first)
    return next((count for count in range(most) if new.exact[start + count] != old.exact[first + count]), most)
