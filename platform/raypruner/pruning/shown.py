"""Which lines of an earlier output the model has in its prompt, and which it lacks."""

import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from cachetools import LRUCache, cached

from raypruner.logs.kinds import kind_of
from raypruner.logs.step import Message, Step
from raypruner.logs.views import file_line_numbers
from raypruner.pruning.memory import Decision
from raypruner.text.lines import split_lines, split_number

SHORTEST_REPEAT = 8
_PRINTED_NUMBER = re.compile(r" *(\d{1,7})(?:[\t→|]|: ?)")
_NUMBERS_ITS_LINES = re.compile(r"\b(?:nl -ba|cat -n)\b")
_CACHED_LINES = 100_000
# Shorter lines, such as a closing bracket, are in every file.
_SHORTEST_DISTINCT_LINE = 8


@dataclass(frozen=True)
class View:
    """Lines are held as hashes, since a view is kept from request to request."""

    numbers: list[int | None]
    """Each line has its number in its own file, where that is known."""
    exact: list[int | None]
    """Each line that the model has is given without its printed number. The others are None."""
    stretches: dict[int, int]
    """This finds the first line of each `SHORTEST_REPEAT` lines in a row."""
    shown: frozenset[int]
    hidden: frozenset[int]
    """These two hold the `wording` of lines. A line that is marked as a repeat is in neither."""


class Earlier(NamedTuple):
    """A text in the prompt before the output that is being decided on: another output, or what a call wrote."""

    key: str
    """The key stands for the call and the text. The name is what a repeat knows its source by."""
    name: str
    step: Step
    decision: Decision = Decision("kept")
    turns_since: int = 0

    def view(self) -> View:
        return _view_of(self)


def written_texts(messages: Iterable[Message]) -> Iterator[Earlier]:
    """Yield the long texts among the calls' arguments, such as a file that the agent wrote."""
    for message in messages:
        values = ((call, value) for call in message.calls for value in call.arguments.values())
        for number, (call, value) in enumerate(values):
            if isinstance(value, str) and value.count("\n") >= SHORTEST_REPEAT:
                yield Earlier(name := f"{message.digest}.{number}", name, Step((), "", call, value))


def wording(line: str) -> int | None:
    """Hash a line so that it is the same in a view, a search and a numbered view."""
    text = split_number(line)[1].strip()
    return hash(text) if len(text) >= _SHORTEST_DISTINCT_LINE else None


@cached(
    LRUCache(_CACHED_LINES, lambda view: 20 + len(view.exact)),
    lambda text: (text.key, text.decision.edits),
    threading.Lock(),
)
def _view_of(text: Earlier) -> View:
    lines = split_lines(text.step.output)
    printed = [_PRINTED_NUMBER.match(line) for line in lines]
    numbers = own_numbers(text.step)
    exact: list[int | None] = [
        hash((line[found.end() :] if found and int(found[1]) == number else line).removesuffix("\n"))
        for line, found, number in zip(lines, printed, numbers, strict=True)
    ]
    words, starts, hidden = list(map(wording, lines)), [0, *accumulate(map(len, lines))], set()
    for edit in text.decision.edits:
        for index in range(bisect_left(starts, edit.start), bisect_left(starts, edit.stop)):
            hidden.add(None if edit.source else words[index])
            exact[index] = words[index] = None
    windows = list(enumerate(zip(*(exact[shift:] for shift in range(SHORTEST_REPEAT)), strict=False)))
    stretches = {hash(window): first for first, window in reversed(windows) if None not in window}
    return View(numbers, exact, stretches, frozenset(filter(None, words)), frozenset(filter(None, hidden)))


def own_numbers(step: Step) -> list[int | None]:
    """Return each line's number in its own file, where that is known."""
    numbers = file_line_numbers(step)
    # An edit's echo prints its numbers, and so do several numbered views in one call.
    if not any(numbers) and (kind_of(step) == "edit" or _NUMBERS_ITS_LINES.search(step.call.argument_text())):
        return [int(found[1]) if found else None for found in map(_PRINTED_NUMBER.match, split_lines(step.output))]
    return numbers
