"""Choosing a diverse subset of steps by facility location.

Steps that agree in repository, language, kind, size class and position class are one cell, so the work grows with
the cells and not with the square of the steps. The objective is how well the chosen cells stand for all others
across the whole set, plus how well they do within each repository.
"""

import hashlib
import heapq
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raypruner.labelling.settings import LabelSettings
from raypruner.logs.entries import Entry
from raypruner.logs.kinds import kind_of
from raypruner.logs.step import Step
from raypruner.logs.task import task_statement

_SUFFIXES = {
    "python": "py pyi pyx ipynb", "java": "java", "kotlin": "kt kts", "scala": "scala", "go": "go", "rust": "rs",
    "javascript": "js jsx mjs cjs ts tsx vue", "c": "c h cc cpp cxx hpp cu", "csharp": "cs", "ruby": "rb", "php": "php",
    "swift": "swift", "shell": "sh bash", "sql": "sql", "web": "html css scss", "prose": "md rst txt tex",
    "settings": "json yaml yml toml xml ini cfg",
}  # fmt: skip
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SUFFIX = re.compile(r"\.([a-z]{1,5})\b(?![(.])")
_LINE_EDGES = (10, 20, 50, 100, 200)
_POSITION_EDGES = (8, 24, 64)


class Candidate(NamedTuple):
    digest: bytes
    repo: str
    language: str
    kind: str
    lines: int
    position: int
    """The place of the output among the run's messages."""


def reason_to_leave_out(step: Step, settings: LabelSettings) -> str | None:
    if len(step.output) < settings.min_chars:
        return f"under min_chars ({settings.min_chars:,})"
    if len(step.output) > settings.max_chars:
        return f"over max_chars ({settings.max_chars:,})"
    if "\n" not in step.output[:-1]:
        return "one line, which is never pruned"
    return "the agent wrote nothing after it" if step.reply is None else None


def digest_of(step: Step) -> bytes:
    """The same output can matter in another way for another task, so that is no duplicate."""
    content = "\0".join([task_statement(step), step.call.name, step.call.argument_text(), step.output])
    return hashlib.sha256(content.encode(errors="surrogatepass")).digest()[:16]


def candidate_of(entry: Entry) -> Candidate:
    step = entry.step
    language = _language(step.call.argument_text()) or _language(step.output) or ""
    lines = step.output.count("\n") + 1
    return Candidate(digest_of(step), entry.run.repo or "", language, kind_of(step), lines, entry.index)


def _language(text: str) -> str | None:
    """Return the language of most of the files that the text names."""
    counts = Counter(_LANGUAGES[suffix] for suffix in _SUFFIX.findall(text[:2000]) if suffix in _LANGUAGES)
    return max(counts, key=counts.__getitem__, default=None)


class _Facets(NamedTuple):
    language: str
    kind: str
    size: int
    position: int


_Cell = tuple[str, _Facets]


def select(candidates: Sequence[Candidate], budget: int, seed: int = 0) -> list[Candidate]:
    """Choose at most `budget` of the candidates. Which ones does not depend on their order."""
    if len(candidates) <= budget:
        return list(candidates)
    cells: dict[_Cell, list[Candidate]] = defaultdict(list)
    for step in sorted(candidates, key=lambda step: hashlib.sha256(b"%d" % seed + step.digest).digest()):
        classes = bisect_left(_LINE_EDGES, step.lines), bisect_left(_POSITION_EDGES, step.position)
        cells[step.repo, _Facets(step.language, step.kind, *classes)].append(step)
    chosen: list[Candidate] = []
    # Once every cell has a step nothing is left to gain, so choosing starts over on the rest.
    while missing := budget - len(chosen):
        names = list(cells)
        if missing < len(names):
            names = [names[n] for n in _cover(names, np.sqrt([len(steps) for steps in cells.values()]), missing)]
        chosen += [cells[name].pop() for name in names]
        cells = {name: steps for name, steps in cells.items() if steps}
    return chosen


def _cover(cells: Sequence[_Cell], weights: np.ndarray, count: int) -> list[int]:
    """Lazy greedy: gains only shrink, so a cell whose fresh gain still leads the heap is the best."""
    sorts = {sort: number for number, sort in enumerate(dict.fromkeys(sort for _, sort in cells))}
    similarity, sort_of = _similarities(list(sorts)), np.array([sorts[sort] for _, sort in cells])
    members: dict[str, list[int]] = defaultdict(list)
    for number, (repo, _) in enumerate(cells):
        members[repo].append(number)
    everywhere = _Clients(np.arange(len(sorts)), np.bincount(sort_of, weights))
    at_home = {repo: _Clients(sort_of[numbers], weights[numbers]) for repo, numbers in members.items()}

    def gain(cell: int) -> float:
        sort = int(sort_of[cell])
        return everywhere.gain(sort, similarity) + at_home[cells[cell][0]].gain(sort, similarity)

    heap, chosen = sorted((-gain(cell), cell) for cell in range(len(cells))), list[int]()
    while len(chosen) < count:
        cell = heapq.heappop(heap)[1]
        if (fresh := (-gain(cell), cell)) > heap[0]:
            heapq.heappush(heap, fresh)
            continue
        chosen.append(cell)
        for clients in (everywhere, at_home[cells[cell][0]]):
            clients.serve(similarity[sort_of[cell]])
    return chosen


class _Clients:
    """Weighted cells, each with its similarity to the nearest chosen one."""

    def __init__(self, sorts: np.ndarray, weights: np.ndarray) -> None:
        self._sorts, self._weights, self._nearest = sorts, weights, np.zeros(len(sorts))
        self._gains: dict[int, float] = {}

    def gain(self, sort: int, similarity: np.ndarray) -> float:
        if sort not in self._gains:
            self._gains[sort] = float(np.maximum(similarity[sort][self._sorts] - self._nearest, 0) @ self._weights)
        return self._gains[sort]

    def serve(self, similarities: np.ndarray) -> None:
        if (similarities[self._sorts] > self._nearest).any():
            self._nearest = np.maximum(self._nearest, similarities[self._sorts])
            self._gains.clear()


def _similarities(sorts: Sequence[_Facets]) -> np.ndarray:
    """Return the mean over the four facets: names are equal or not, and classes are near by degrees."""
    languages, kinds, sizes, positions = (np.array(column) for column in zip(*sorts, strict=True))
    total = (languages[:, None] == languages).astype(np.float32) + (kinds[:, None] == kinds)
    for classes, edges in ((sizes, _LINE_EDGES), (positions, _POSITION_EDGES)):
        total += 1 - np.abs(classes[:, None] - classes) / len(edges)
    return total / 4
