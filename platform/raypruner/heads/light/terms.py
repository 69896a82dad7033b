"""An index of an output's words, to find quickly which lines share words with another text."""

from collections.abc import Hashable, Iterable, Sequence, Set
from functools import lru_cache
from itertools import chain, pairwise
from typing import Generic, TypeVar

import numpy as np

from raypruner.heads.light.texts import WORD, Text, hash_of, stems_of

Term = TypeVar("Term", bound=Hashable)


class Terms(Generic[Term]):
    """The distinct terms of some rows, numbered. `rows` and `ids` list each term of each row once."""

    def __init__(self, per_row: Sequence[Iterable[Term]]) -> None:
        self.index: dict[Term, int] = {}
        ids = [[self.index.setdefault(term, len(self.index)) for term in dict.fromkeys(row)] for row in per_row]
        self.sizes = np.array(list(map(len, ids)), np.int64)
        self.ids = np.fromiter(chain.from_iterable(ids), np.int64)
        self.rows = np.repeat(np.arange(len(ids)), self.sizes)
        self.counts = np.bincount(self.ids, minlength=len(self.index))

    def among(self, sets: Iterable[Set[Term]]) -> np.ndarray:
        """Return 1 for each term that any of the sets holds, and 0 for the others."""
        found = np.zeros(len(self.index), np.float32)
        for terms in sets:
            found[[self.index[term] for term in self.index.keys() & terms]] = 1
        return found

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up, for each row, the values of its terms."""
        return np.bincount(self.rows, values[self.ids], len(self.sizes))

    def means(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values) / np.maximum(self.sizes, 1)

    def in_rows(self, chosen: np.ndarray) -> np.ndarray:
        """Say of each term whether any of the chosen rows has it."""
        return np.bincount(self.ids, chosen[self.rows], len(self.index)) > 0


class Words(Terms[str]):
    def __init__(self, texts: Sequence[str]) -> None:
        per_line = [WORD.findall(text) for text in texts]
        super().__init__(per_line)
        self.pairs = Terms([pairwise(line) for line in per_line])
        self._stems = Terms([stems_of(word) for word in self.index])
        self.hashes = np.array([hash_of(word) for word in self.index], np.int32)
        self.shapes = np.array([_shape(word) for word in self.index], np.float32).reshape(-1, len(_shape("a")))
        # A word says more about a line if it is a compound name, and if few other lines have it.
        self.weights = np.clip(self._stems.sizes / 2, 0.4, 1.5) / np.sqrt(self.counts)

    def found_in(self, texts: Iterable[Text]) -> np.ndarray:
        return self.among(text.words for text in texts)

    def resembling(self, texts: Iterable[Text]) -> np.ndarray:
        """Return the share of each word's stems that the texts have."""
        return self._stems.means(self._stems.among(text.stems for text in texts))

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values * self.weights)

    def leading(self, priority: np.ndarray, most: int) -> np.ndarray:
        """Return [lines, most]: the words of highest priority in each line, counted from 1, and then zeros."""
        ordered = self.ids[np.lexsort((-priority[self.ids], self.rows))]
        ranks = np.arange(len(self.rows)) - np.searchsorted(self.rows, self.rows)
        table, fits = np.zeros((len(self.sizes), most), np.int32), ranks < most
        table[self.rows[fits], ranks[fits]] = ordered[fits] + 1
        return table


@lru_cache(maxsize=2**14)
def _shape(word: str) -> tuple[float, ...]:
    cases = word[0].isupper(), word.isupper(), word[1:] != word[1:].lower()
    return np.log1p(len(word)) / 3, min(len(stems_of(word)), 5) / 3, "_" in word, word[0].isdigit(), *cases
