"""Cues from what an output has in common with the request and with the agent's recent work."""

import re
from collections.abc import Iterable, Sequence, Set

import numpy as np

from raypruner.heads.light.recent import Event, Recent, texts_of
from raypruner.heads.light.shape import SED_RANGE, Columns, path_cues, scaled
from raypruner.heads.light.structure import Structure
from raypruner.heads.light.terms import Terms, Words
from raypruner.heads.light.texts import FILE, Text, words_in

# Words are looked for in every source. Stems and pairs of words cost more, so only these get them.
_BY_STEM = (
    "request",
    "earlier_requests",
    "thought",
    "call",
    "pattern",
    "last_remark",
    "earlier_remarks",
    "last_search",
    "earlier_searches",
    "reply",
)
_BY_PAIR = ("request", "thought", "pattern", "last_remark", "last_search", "last_edits", "reply", "reply_calls")
# How surely a word of each source is what the agent is after.
_FOCUS = {
    "thought": 1,
    "pattern": 1,
    "last_search": 1,
    "ticked": 1,
    "request": 0.5,
    "last_remark": 0.5,
    "earlier_searches": 0.5,
}
_RANGE = re.compile(r"\b(\d{1,6})(?: ?[-,\u2013] ?| to )(\d{1,6})\b")
_FADING = 0.85
# Shorter lines, such as a closing bracket, are equal by chance.
_SHORTEST_TELLING_LINE = 11


class Overlap:
    def __init__(self, structure: Structure, recent: Recent, sources: dict[str, list[Text]]) -> None:
        self._structure, self._recent, self._sources = structure, recent, sources
        self.words = words = Words(structure.texts)
        self.found = {name: words.found_in(texts) for name, texts in sources.items()}
        self._resembling = {name: words.resembling(sources[name]) for name in _BY_STEM}
        self._total_weights = words.sums(words.weights)
        self._lines = Terms([[text] if len(text) >= _SHORTEST_TELLING_LINE else [] for text in structure.texts])
        self._defined = np.array([words.index.get(name or "", -1) for name in structure.layout.names])
        called = " ".join(word for word in recent.call.text[:3000].split() if FILE.search(word[-100:]))[:600]
        self._paths = Terms([[path or called] for path in structure.paths])
        self._files = [set(FILE.findall(path)) for path in self._paths.index]
        self._traits = self._word_traits()

    def _word_traits(self) -> list[np.ndarray]:
        """Say of each word how it stands in the output and in the run, whatever the source."""
        words, recent = self.words, self._recent
        patterns = " ".join([recent.pattern, *(search.text.text for search in recent.searches[:1])]).lower()
        sought = [part for part in words_in(patterns) if len(part) > 3][:24]
        holds_sought = re.compile("|".join(sought) or "$^").search
        histories = recent.remarks, recent.calls, recent.edits, recent.outputs, recent.searches[:10]
        return [
            words.among([{name for name in self._structure.layout.names if name}]),
            np.array([holds_sought(word.lower()) is not None for word in words.index], bool),
            words.in_rows(self._structure.changed),
            *map(self._heat, histories),
        ]

    def _heat(self, events: Sequence[Event]) -> np.ndarray:
        """Count the events that have each word, the older ones for less."""
        heat = np.zeros(len(self.words.index))
        for age, event in enumerate(events):
            heat += self.words.found_in([event.text]) * _FADING**age
        return np.log1p(heat)

    def word_cues(self) -> Columns:
        counts = self.words.counts
        return [*self.words.shapes.T, 2 * scaled(counts), counts / len(self._structure.rows), *self._traits]

    def word_cues_for(self, source: str) -> Columns:
        return [self.found[source], *([self._resembling[source]] if source in _BY_STEM else [])]

    def line_cues_for(self, source: str) -> Columns:
        texts, words, pairs = self._sources[source], self.words, self.words.pairs
        weight, name_found = words.weighted(self.found[source]), self._of_defined_name(self.found[source])
        file_named = np.array([any(files & text.files for text in texts) for files in self._files])
        shares = weight / np.maximum(self._total_weights, 1e-3), weight / max(weight.max(), 0.5)
        columns = [np.log1p(weight), *shares, name_found, name_found[self._structure.layout.blocks]]
        columns.append(self._paths.sums(file_named))
        if source in _BY_PAIR:
            shared = pairs.among(text.pairs for text in texts)
            columns += [pairs.means(shared), np.log1p(pairs.sums(shared / np.sqrt(pairs.counts)))]
        if source in _BY_STEM:
            columns.append(np.log1p(words.weighted(self._resembling[source])))
        return columns

    def line_cues(self) -> Columns:
        """Give the cues that draw on several sources at once."""
        recent, words, rows = self._recent, self.words, self._structure.rows
        sought = sum(self.found[name] * weight for name, weight in _FOCUS.items())
        focus = words.weighted(np.minimum(sought, 2))
        in_focus, numbers = focus >= max(0.7 * focus.max(), 0.5), self._file_numbers()
        pointed_at = np.isin(numbers, list(self._numbers_pointed_at())) & (numbers > 0)
        was_hit = self._among(output.text.lines for output in recent.outputs[:6] if output.is_search)
        was_written = self._among(text.lines for text in texts_of(recent.edits))
        was_changed = self._among(text.changed_lines for text in texts_of(recent.outputs))
        anchors = in_focus | pointed_at | was_hit
        landmarks = in_focus, pointed_at, was_hit, was_written, was_changed, self._structure.changed, self._defined >= 0
        return [
            *(column for landmark in landmarks for column in (landmark, *_nearness(landmark))),
            self._among(text.lines for text in texts_of(recent.outputs)),
            self.lines_in("last_outputs"),
            self.lines_in("request", "earlier_requests", "last_remark", "briefs"),
            *self.numbers_in("thought", "last_remark"),
            *self.numbers_in("request"),
            np.log1p(focus),
            np.searchsorted(np.sort(focus), focus) / len(rows),
            np.log1p(words.weighted(words.in_rows(anchors)) * ~anchors),
            *(np.log1p(words.weighted(trait)) for trait in self._traits),
            np.log1p(self._total_weights),
            *map(scaled, (numbers / 40, words.sizes, self._of_defined_name(words.counts))),
            *np.array([path_cues(path) for path in self._paths.index])[self._paths.ids].T,
        ]

    def lines_in(self, *sources: str) -> np.ndarray:
        return self._among(text.lines for text in self._texts(*sources))

    def numbers_in(self, *sources: str) -> Columns:
        """Say whether the sources give each line's number, and a range around it: the narrower, the more it counts."""
        texts, numbers = self._texts(*sources), self._structure.layout.numbers
        within = np.zeros(len(numbers))
        if not numbers.any():
            return [within, within]
        ranges = {(int(low), int(high)) for text in texts for low, high in _RANGE.findall(text.text)}
        for low, high in sorted(ranges)[:32]:
            if 0 < low < high:
                within = np.maximum(within, ((low <= numbers) & (numbers <= high)) / (1 + (high - low) / 40))
        given = [int(word) for text in texts for word in text.words if word.isdecimal()]
        return [np.isin(numbers, given) & (numbers > 0), within]

    def _texts(self, *sources: str) -> list[Text]:
        return [text for source in sources for text in self._sources[source]]

    def _among(self, lines: Iterable[Set[str]]) -> np.ndarray:
        return self._lines.sums(self._lines.among(lines)) > 0

    def _of_defined_name(self, per_word: np.ndarray) -> np.ndarray:
        """Give each line the value of the name that it defines, or 0."""
        return np.append(per_word.astype(float), 0.0)[self._defined]

    def _file_numbers(self) -> np.ndarray:
        """Return the printed line numbers, or count them from the start of the one range that `sed` was given."""
        structure, ranges = self._structure, SED_RANGE.findall(self._recent.call.text)
        if structure.layout.numbers.any() or len(ranges) != 1:
            return structure.layout.numbers
        start = next((row + 1 for row, text in enumerate(structure.texts[:6]) if text in ("Output:", "<output>")), 0)
        return np.maximum(structure.rows - start + int(ranges[0][0]), 0)

    def _numbers_pointed_at(self) -> set[int]:
        """Find the lines of the called files that a search, an error or a person has named."""
        outputs, files = self._recent.outputs, self._recent.call.files
        texts = [*texts_of(outputs[:8]), *self._texts("request", "thought", "last_remark", "briefs")]
        numbers = {number for text in texts for file, number in text.places if file in files} if files else set()
        return numbers.union(*(output.text.hit_numbers for output in outputs[:6] if files & output.call.files))


def _nearness(marked: np.ndarray) -> list[np.ndarray]:
    """Say how near each line is to the last marked one above it, and to the next below."""
    rows = np.arange(len(marked))
    above = np.maximum.accumulate(np.where(marked, rows, -np.inf))
    below = np.minimum.accumulate(np.where(marked, rows, np.inf)[::-1])[::-1]
    return [1 / (1 + distance / 6) for distance in (rows - above, below - rows)]
