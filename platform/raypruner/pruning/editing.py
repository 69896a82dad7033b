"""From the lines that a head would keep to the edits of one output."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from raypruner.apis.conversation import Output
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.gain import Gain
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.memory import Decision, Edit
from raypruner.pruning.notes import Markers, split_at_jumps
from raypruner.pruning.originals import Originals
from raypruner.pruning.pruner import Pruned
from raypruner.pruning.repeats import Repeat, find_repeats
from raypruner.pruning.shown import SHORTEST_REPEAT, Earlier, wording
from raypruner.text.lines import split_lines


class Editor:
    """Edits one output: it marks repeats, which lose nothing, and then the gaps that are worth their risk."""

    def __init__(self, output: Output, guards: GuardConfig, originals: Originals | None) -> None:
        self._step, self._guards, self._originals = output.step, guards, originals
        self._lines, self._view = split_lines(output.step.output), Earlier(output.key, "", output.step).view()
        self._markers = Markers(output.step, self._view.numbers)

    def decide(self, pruned: Pruned, asked: Iterable[int], earlier: Sequence[Earlier], gain: Gain) -> Decision:
        """`asked` are lines that the agent has asked for, and `earlier` the texts that the model has before these."""
        keep = self._lines_to_keep(pruned, set(asked), earlier, gain)
        repeats = self._repeats(earlier, keep)
        hidden = set(range(len(self._lines))) - keep - {line for repeat in repeats for line in repeat.lines}
        gaps = [part for gap in _ranges(hidden) for part in split_at_jumps(gap, self._view.numbers)]
        gaps = [gap for gap in gaps if self._markers.saves_room(self._markers.gap(gap))]
        edits = [self._markers.repeat(repeat) for repeat in repeats]
        filtered = self._filtered(gaps) if gaps else Decision("kept")
        edits = sorted([*edits, *filtered.edits])
        return Decision("pruned", tuple(edits), filtered.saved) if edits else filtered

    def _lines_to_keep(self, pruned: Pruned, asked: set[int], earlier: Sequence[Earlier], gain: Gain) -> set[int]:
        """A head that gives its chances is weighed by expected gain. Any other choice of lines is taken as it is."""
        is_whole = pruned.text == self._step.output
        if pruned.chances is None or pruned.quote_chances is None or (is_whole and gain.was_read):
            keep = set(range(len(self._lines))) if is_whole else {number - 1 for number in pruned.kept_lines}
            return self._with_guards(keep | asked) if asked - keep else keep
        words = list(map(wording, self._lines))
        present = set(filter(None, words))
        # The agent can quote a line from wherever it has it.
        elsewhere = set[int]().union(*(present & one.view().shown for one in earlier))
        quoted = np.where([word in elsewhere for word in words], 0, pruned.quote_chances)
        staying = self._with_guards(asked | {int(np.argmax(pruned.chances))})
        return self._with_guards(gain.lines_to_keep(self._lines, np.array(pruned.chances), quoted, staying))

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
