"""A quote of a line is recognised by its words, whatever escapes and punctuation surround them."""

import re
from collections import defaultdict

from raypruner.text.lines import split_lines, split_number

_WORD = re.compile(r"\w+")
# Commands hold code with escaped line breaks, quotes and brackets, so only the words are compared.
ESCAPED_SPACE = re.compile(r"\\+[nrt]")
# Shorter lines, such as `return None`, turn up by chance.
_FEWEST_WORDS, _FEWEST_LETTERS = 3, 12
_LONGEST_MATCH = 24

Words = tuple[str, ...]


def _words(text: str) -> Words:
    return tuple(_WORD.findall(ESCAPED_SPACE.sub(" ", text)))


def quotable(line: str) -> Words | None:
    """Return the words that identify the line, or None if it is too short to identify."""
    words = _words(split_number(line)[1])[:_LONGEST_MATCH]
    return words if len(words) >= _FEWEST_WORDS and sum(map(len, words)) >= _FEWEST_LETTERS else None


class QuoteIndex:
    """The index finds any of many lines in a message, in one pass over the message."""

    def __init__(self) -> None:
        self._by_start: dict[Words, set[Words]] = defaultdict(set)

    def add(self, words: Words) -> None:
        self._by_start[words[:_FEWEST_WORDS]].add(words)

    def quoted_in(self, message: str) -> set[Words]:
        text = _words(message)
        return {
            words
            for start in range(len(text))
            for words in self._by_start.get(text[start : start + _FEWEST_WORDS], ())
            if text[start : start + len(words)] == words
        }


def quotable_lines(output: str) -> dict[Words, list[int]]:
    """Group the lines, counted from 0, by their words."""
    found: dict[Words, list[int]] = defaultdict(list)
    for index, line in enumerate(split_lines(output)):
        if words := quotable(line):
            found[words].append(index)
    return found
