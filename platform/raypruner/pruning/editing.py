"""From the lines that a head would keep to the edits of one output."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from raypruner.apis.conversation import Output
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.gain import Gain
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.memory import Decision, Edit
from raypruner.pruning.notes import Markers, split_at_jumps
from raypruner.pruning.originals import Originals
from raypruner.pruning.pruner import Pruned
from raypruner.pruning.repeats import Repeat, find_repeats
from raypruner.pruning.shown import SHORTEST_REPEAT, Earlier
from raypruner.text.lines import split_lines


class Editor:
    """Edits one output: it marks repeats, which lose nothing, and then the gaps that are worth their risk."""

    def __init__(self, output: Output, guards: GuardConfig, originals: Originals | None) -> None:
        self._step, self._guards, self._originals = output.step, guards, originals
        self._lines, self._view = split_lines(output.step.output), Earlier(output.key, "", output.step).view()
        self._markers = Markers(output.step, self._view.numbers)

    def decide(self, pruned: Pruned, asked: Iterable[int], sources: Sequence[Earlier], gain: Gain) -> Decision:
        """`asked` are lines that the agent has asked for, and `sources` the outputs that this one may repeat."""
        everything = range(len(self._lines))
        keep = set(everything) if pruned.text == self._step.output else {n - 1 for n in pruned.kept_lines}
        if asked := set(asked) - keep:
            keep = self._with_guards(keep | asked)
        repeats = self._repeats(sources, keep)
        hidden = set(everything) - keep - {line for repeat in repeats for line in repeat.lines}
        gaps = [part for gap in _ranges(hidden) for part in split_at_jumps(gap, self._view.numbers)]
        gaps = [gap for gap in gaps if self._markers.saves_room(self._markers.gap(gap))]
        if pruned.chances is not None:
            gaps = gain.worthwhile(gaps, self._lines, pruned.chances)
            # A line that stays after all needs its headers and keys too.
            hidden = {line for gap in gaps for line in gap}
            hidden -= self._with_guards(set(everything) - hidden)
            gaps = [part for gap in _ranges(hidden) for part in split_at_jumps(gap, self._view.numbers)]
        edits = [self._markers.repeat(repeat) for repeat in repeats]
        filtered = self._filtered(gaps) if gaps else Decision("kept")
        edits = sorted([*edits, *filtered.edits])
        return Decision("pruned", tuple(edits), filtered.saved) if edits else filtered

    def _repeats(self, sources: Sequence[Earlier], keep: set[int]) -> list[Repeat]:
        """A repeat of which the head would keep nothing is left to be part of a gap."""
        found = [repeat for repeat in find_repeats(self._view, sources) if not keep.isdisjoint(repeat.lines)]
        if not found:
            return []
        repeated = {line for repeat in found for line in repeat.lines}
        staying = self._with_guards(keep - repeated)
        parts = [repeat.part(lines) for repeat in found for lines in _ranges(set(repeat.lines) - staying)]
        long_enough = (part for part in parts if len(part.lines) >= SHORTEST_REPEAT)
        return [part for part in long_enough if self._markers.saves_room(self._markers.repeat(part))]

    def _filtered(self, gaps: Sequence[range]) -> Decision:
        """Lines are left out only if the model can get them back."""
        text, originals = self._step.output, self._originals
        file = str(originals.path_of(text)) if originals else None
        note = self._markers.note(gaps, file)
        saved = bool(originals and note and str(file) in note.text)
        edits: list[Edit] = list(filter(self._markers.saves_room, map(self._markers.gap, gaps)))
        if note is None:
            return Decision("no_way_back")
        if len(Decision("pruned", (*edits, note)).apply(text)) >= len(text):
            return Decision("kept")
        if originals and saved and not originals.save(text):
            return Decision("store_error")
        return Decision("pruned", (*edits, note), saved)

    def _with_guards(self, keep: set[int]) -> set[int]:
        scores = [float(index in keep) for index in range(len(self._lines))]
        chosen = choose_lines(self._lines, scores, 0.5, self._guards, self._step)
        return {index for index, kept in enumerate(chosen) if kept}


def _ranges(lines: Iterable[int]) -> list[range]:
    runs = ([line for _, line in run] for _, run in groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0]))
    return [range(run[0], run[-1] + 1) for run in runs]
