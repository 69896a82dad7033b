"""Which lines of an output a later message quotes or edits. Use recall and hindsight labels both rest on it."""

import re
from collections.abc import Iterator

from raypruner.logs.step import Message, Step
from raypruner.text.lines import split_lines, split_number
from raypruner.text.quotes import QuoteIndex, quotable_lines

_FILE = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,5}\b")
_EDIT_IN_VIEWER = re.compile(r"^edit (\d{1,7}):(\d{1,7})", re.MULTILINE)
_EDIT_IN_PLACE = re.compile(r"\bsed +-i\S* +(?:-e +)?['\"](\d{1,7})(?:,(\d{1,7}))? ?[scd]")


def quoted_lines(output: str, *messages: Message) -> set[int]:
    """Return the lines, from 0, that any of the messages repeats, in its text or in a call."""
    lines, index = quotable_lines(output), QuoteIndex()
    for words in lines:
        index.add(words)
    return {line for message in messages for words in index.quoted_in(message.text()) for line in lines[words]}


def edited_lines(step: Step, message: Message) -> set[int]:
    """Return the lines, from 0, of a numbered view of a file that the message overwrites by their numbers."""
    ranges = list(_edited_ranges(step, message))
    numbers = (split_number(line)[0] for line in split_lines(step.output)) if ranges else ()
    return {index for index, number in enumerate(numbers) if number and any(number in span for span in ranges)}


def _edited_ranges(step: Step, message: Message) -> Iterator[range]:
    for call in message.calls:
        command = call.argument_text()
        edits = list(_EDIT_IN_VIEWER.finditer(command)) if "[File: " in step.output[:400] else []
        if (in_place := list(_EDIT_IN_PLACE.finditer(command))) and _files(command) & _files(step.call.argument_text()):
            edits += in_place
        yield from (range(int(edit[1]), int(edit[2] or edit[1]) + 1) for edit in edits)


def _files(text: str) -> set[str]:
    return {path.rpartition("/")[2] for word in text.split() for path in _FILE.findall(word[:400])}
