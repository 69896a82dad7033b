"""Which lines of an output a later message quotes or edits. Use recall and hindsight labels both rest on it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from raypruner.logs.step import Message, Step
from raypruner.text.lines import split_lines, visible

# What `cat -n`, `nl`, `grep -n` and editors put before a line's own text.
_NUMBERED = re.compile(r"(?:\s*|[^\s:]*[./][^\s:]*?[:-])(\d{1,7})(?:[:\t→|-]| {2}|$)")
_WORD = re.compile(r"\w+")
# Commands hold code with escaped line breaks, quotes and brackets, so only the words are compared.
ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_FILE = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,5}\b")
_EDIT_IN_VIEWER = re.compile(r"^edit (\d{1,7}):(\d{1,7})", re.MULTILINE)
_EDIT_IN_PLACE = re.compile(r"\bsed +-i\S* +(?:-e +)?['\"](\d{1,7})(?:,(\d{1,7}))? ?[scd]")
# Shorter lines, such as `return None`, turn up by chance.
_FEWEST_WORDS, _FEWEST_LETTERS = 3, 12
_LONGEST_MATCH = 24

Words = tuple[str, ...]


def split_number(line: str) -> tuple[int | None, str]:
    """The number that a viewer printed before the line, and the line's own text."""
    text = visible(line)
    numbered = _NUMBERED.match(text)
    return (int(numbered[1]), text[numbered.end() :]) if numbered else (None, text)


def _words(text: str) -> Words:
    return tuple(_WORD.findall(ESCAPED_SPACE.sub(" ", text)))


def quotable(line: str) -> Words | None:
    """The words by which a quote of the line is known, if it has enough to be known by."""
    words = _words(split_number(line)[1])[:_LONGEST_MATCH]
    return words if len(words) >= _FEWEST_WORDS and sum(map(len, words)) >= _FEWEST_LETTERS else None


class QuoteIndex:
    """Finds any of many lines in a message, in one pass over the message."""

    def __init__(self) -> None:
        self._by_start: dict[Words, set[Words]] = defaultdict(set)

    def add(self, words: Words) -> None:
        self._by_start[words[:_FEWEST_WORDS]].add(words)

    def quoted_in(self, message: Message) -> set[Words]:
        text = _words(message.text())
        return {
            words
            for start in range(len(text))
            for words in self._by_start.get(text[start : start + _FEWEST_WORDS], ())
            if text[start : start + len(words)] == words
        }


def quotable_lines(output: str) -> dict[Words, list[int]]:
    """The lines, from 0, that read the same."""
    found: dict[Words, list[int]] = defaultdict(list)
    for index, line in enumerate(split_lines(output)):
        if words := quotable(line):
            found[words].append(index)
    return found


def quoted_lines(output: str, *messages: Message) -> set[int]:
    """The lines, from 0, that any of the messages repeats, in its text or in a call."""
    lines, index = quotable_lines(output), QuoteIndex()
    for words in lines:
        index.add(words)
    return {line for message in messages for words in index.quoted_in(message) for line in lines[words]}


def edited_lines(step: Step, message: Message) -> set[int]:
    """The lines, from 0, of a numbered view of a file that the message overwrites by their numbers."""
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
