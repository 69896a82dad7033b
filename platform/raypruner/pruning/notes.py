"""The markers that an agent's model gets, and the note that tells it how to get the text back."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from raypruner.logs.calls import commands_of
from raypruner.logs.kinds import kinds_of, only_reads, safe_to_repeat
from raypruner.logs.step import Step
from raypruner.logs.views import path_arguments
from raypruner.pruning.memory import Edit
from raypruner.pruning.repeats import Repeat
from raypruner.text.lines import split_lines, split_number

_NOTE = "[Lines were left out above. Before you edit, rewrite or rely on them, {}.{}]"
_OWN_COUNT = " The ranges count this output's lines, not a file's."
_BY_RANGE = "read their range of the file again"
_BY_REPEATING = "repeat this call, which then comes whole"
_FROM_FILE = "read them in {}, which holds this output whole"
_MARKER = re.compile(r"^\((?:filtered|repeated) \d+ lines: \d+-\d+[^\n]*\)$", re.MULTILINE)
_CALL_CHARS = 60
# A harness puts up to this many lines of its own around a file's.
_WRAPPER_LINES = 8


def has_markers(text: str) -> bool:
    return " lines: " in text and bool(_MARKER.search(text))


class Markers:
    """Writes the edits for one output."""

    def __init__(self, step: Step, numbers: Sequence[int | None]) -> None:
        """`numbers` gives each line's number in its own file, where that is known."""
        self._step, self._numbers, self._lines = step, numbers, split_lines(step.output)
        self._starts = [0, *accumulate(map(len, self._lines))]
        # Beside other line numbers, a bare range would be taken for those.
        is_numbered = any(numbers) or 4 * sum(bool(split_number(line)[0]) for line in self._lines) > len(self._lines)
        self._suffix = " of this output" if is_numbered else ""

    def gap(self, lines: range) -> Edit:
        return self._edit(lines, f"(filtered {self._count_and_range(lines)})")

    def repeat(self, repeat: Repeat) -> Edit:
        there = range(repeat.first, repeat.first + len(repeat.lines))
        own = _own_range(repeat.source.view().numbers, there)
        first, last = (own[0], own[-1]) if own else (there.start + 1, there.stop)
        where = f"{first}-{last} of `{_describe(repeat.source.step)}` above"
        text = f"(repeated {self._count_and_range(repeat.lines)}, the same as {where})"
        return self._edit(repeat.lines, text, repeat.source.name)

    def saves_room(self, edit: Edit) -> bool:
        return len(edit.text) < edit.stop - edit.start

    def note(self, gaps: Sequence[range], file: str | None) -> Edit | None:
        """Return None where no way back is both safe and sure to work. `file` is where the original can be saved."""
        call, text = self._step.call, self._step.output
        if only_reads(call):
            has_ranges = all(_own_range(self._numbers, gap) or self._is_wrapper(gap) for gap in gaps)
            way = _BY_RANGE if has_ranges else _BY_REPEATING
        elif safe_to_repeat(call):
            way = f"{_FROM_FILE.format(file)}, or repeat this call" if file else _BY_REPEATING
        elif file:
            way = _FROM_FILE.format(file)
        else:
            return None
        # The model knows which range of a file it asked for, and would take a bare range for a part of that.
        note = _NOTE.format(way, _OWN_COUNT if "file" in kinds_of(call) and not self._suffix else "")
        return Edit(len(text), len(text), f"{note}\n" if text.endswith("\n") else f"\n{note}")

    def _is_wrapper(self, lines: range) -> bool:
        return any(self._numbers) and len(lines) <= _WRAPPER_LINES and not any(self._numbers[lines.start : lines.stop])

    def _count_and_range(self, lines: range) -> str:
        if own := _own_range(self._numbers, lines):
            return f"{len(own)} lines: {own[0]}-{own[-1]}"
        return f"{len(lines)} lines: {lines.start + 1}-{lines.stop}{self._suffix}"

    def _edit(self, lines: range, marker: str, source: str | None = None) -> Edit:
        ending = "\n" if self._lines[lines.stop - 1].endswith("\n") else ""
        return Edit(self._starts[lines.start], self._starts[lines.stop], marker + ending, source)


def split_at_jumps(gap: range, numbers: Sequence[int | None]) -> list[range]:
    """Cut a gap wherever its own line numbers jump, as between two files, so that each marker's range is true."""
    numbered = [(index, number) for index in gap if (number := numbers[index])]
    jumps = [index for (_, before), (index, number) in pairwise(numbered) if number != before + 1]
    return [range(start, stop) for start, stop in pairwise([gap.start, *jumps, gap.stop])]


def _own_range(numbers: Sequence[int | None], lines: range) -> list[int]:
    """Return the lines' numbers in their file, or none if they are not one range of it."""
    own = [number for number in numbers[lines.start : lines.stop] if number]
    is_range = all(second == first + 1 for first, second in pairwise(own))
    return own if is_range and len(lines) - len(own) <= _WRAPPER_LINES else []


def _describe(step: Step) -> str:
    call = step.call
    text = "; ".join(commands_of(call)) or " ".join([call.name, *(path_arguments(call) or [call.argument_text()])])
    text, half = " ".join(text.split()), _CALL_CHARS // 2
    return text if len(text) <= _CALL_CHARS else f"{text[: half - 10]}...{text[-half - 7 :]}"
