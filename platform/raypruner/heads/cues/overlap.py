"""These cues measure what each line shares with a text, such as the task or the agent's next message."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np

from raypruner.text.layout import Layout
from raypruner.text.quotes import ESCAPED_SPACE

_WORD = re.compile(r"[^\W\d]\w{0,79}|\d{1,20}")
_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_TICKED = re.compile(r"`+([^`]{1,4000})`+")
_RANGE = re.compile(r"\b(\d{1,6})(?: ?[-,:] ?| to )(\d{1,6})\b")
_COMMON_WORDS = """
    a an and are as at be by can def do else false for from has have if in int is it its let new no none not null of
    on or private public py return s self so static str string t testbed that the this to true void was we will with
"""
_COMMON = frozenset(_COMMON_WORDS.split())
# This much is read at each end of a text. Longer texts are mostly files that the agent writes.
_TEXT_CHARS = 6000


class _Terms:
    """A term weighs more the fewer lines have it."""

    def __init__(self, per_line: Sequence[Iterable[Hashable]]) -> None:
        self._ids: dict[Hashable, int] = {}
        ids = [[self._ids.setdefault(term, len(self._ids)) for term in dict.fromkeys(terms)] for terms in per_line]
        self._count, self._terms = len(ids), np.fromiter(chain.from_iterable(ids), np.int64)
        self._lines = np.repeat(np.arange(len(ids)), list(map(len, ids)))
        self._weights = np.bincount(self._terms)[self._terms] ** -0.5
        self._totals = np.bincount(self._lines, self._weights, self._count)

    def shared(self, terms: Iterable[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight that each line shares with the terms, in all and as a share of its own."""
        present = np.zeros(len(self._ids), bool)
        present[[self._ids[term] for term in self._ids.keys() & terms]] = True
        weight = np.bincount(self._lines, self._weights * present[self._terms], self._count)
        return weight, weight / np.maximum(self._totals, 1e-6)


class Overlap:
    WIDTH = 19

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        words = [_WORD.findall(text) for text in layout.texts]
        # What a search prints before a line is its file's path.
        paths = [_WORD.findall(line[:400].partition(":")[0]) if ":" in line else [] for line in layout.lines]
        self._words = _Terms([_rare(line) for line in words])
        self._paths = _Terms([_rare(path) for path in paths])
        self._parts = _Terms([_parts(line) for line in words])
        self._pairs = _Terms([pairwise(line) for line in words])
        self._sizes = np.array([len(line) for line in words])

    def cues(self, text: str) -> np.ndarray:
        layout = self._layout
        ends = text if len(text) <= 2 * _TEXT_CHARS else text[:_TEXT_CHARS] + text[-_TEXT_CHARS:]
        text = ESCAPED_SPACE.sub(" ", ends)
        words = _WORD.findall(text)
        distinct = set(words)
        ticked = set(_WORD.findall(" ".join(_TICKED.findall(text))))
        code = ticked | {word for word in distinct if "_" in word or word[1:] != word[1:].lower()}
        (word_weight, word_share), (code_weight, _) = self._words.shared(distinct), self._words.shared(code)
        pair_weight, pair_share = self._pairs.shared(set(pairwise(words)))
        part_weight, part_share = self._parts.shared(set(_parts(distinct)))
        named = np.array([name in distinct for name in layout.names])
        quoted = (pair_share > 0.999) * np.minimum(self._sizes / 5, 1)
        numbered, in_range = self._numbers(text, distinct)
        columns = [
            *map(np.log1p, (word_weight, code_weight, pair_weight, part_weight, self._paths.shared(distinct)[0])),
            *(weight / max(weight.max(), 0.5) for weight in (word_weight, code_weight)),
            *(word_share, pair_share, part_share, quoted, named, named[layout.blocks], numbered, in_range),
            *(np.full(len(named), value) for value in (named.any(), quoted.mean(), word_share.mean())),
            np.full(len(named), np.log1p(len(words)) / 5),
        ]
        return np.array(columns, np.float32).T

    def _numbers(self, text: str, words: set[str]) -> tuple[np.ndarray, np.ndarray]:
        """Mark the lines that the text names by number, and by a range. A narrow range counts for more."""
        numbers = self._layout.numbers
        given = np.isin(numbers, [int(word) for word in words if word.isdecimal() and len(word) < 8]) & (numbers > 9)
        within = np.zeros(len(numbers))
        for low, high in sorted({(int(low), int(high)) for low, high in _RANGE.findall(text)})[:32]:
            if 0 < low < high:
                within = np.maximum(within, ((low <= numbers) & (numbers <= high)) / (1 + (high - low) / 40))
        return given, within


def _rare(words: Iterable[str]) -> list[str]:
    return [word for word in words if word.lower() not in _COMMON and (len(word) > 1 or not word.isdigit())]


def _parts(words: Iterable[str]) -> Iterable[str]:
    return chain.from_iterable(map(_stems, words))


@lru_cache(maxsize=2**14)
def _stems(word: str) -> tuple[str, ...]:
    """`parseHeaders` and "parsing the header" give the same stems."""
    return tuple(part.lower().rstrip("se")[:5] for part in _PART.findall(word) if part.lower() not in _COMMON)
