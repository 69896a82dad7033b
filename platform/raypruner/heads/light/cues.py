"""All that the light head knows of a step, as arrays. Training and scoring both call `cues_of`."""

from typing import NamedTuple

import numpy as np

from raypruner.heads.light import shape
from raypruner.heads.light.overlap import Overlap
from raypruner.heads.light.recent import Recent, is_edit, reply_sources
from raypruner.heads.light.structure import Structure
from raypruner.heads.light.texts import hash_of, words_in
from raypruner.logs.step import Step

_WORDS_PER_LINE, _WORDS_PER_TEXT = 10, 32


class Cues(NamedTuple):
    """The `reply` arrays describe the agent's next message, and are zero until there is one."""

    line: np.ndarray
    line_reply: np.ndarray
    line_forms: np.ndarray
    """Hashes of each line's first token, ending and punctuation."""
    line_words: np.ndarray
    """Rows of the `word` arrays, counted from 1. A line with fewer words is filled up with 0."""
    line_spans: np.ndarray
    """See `Structure.spans`."""
    word: np.ndarray
    """A row for each distinct word of the output."""
    word_reply: np.ndarray
    word_hashes: np.ndarray
    output: np.ndarray
    """One row for the whole step."""
    output_words: np.ndarray
    """Hashes of the first words of the call, of the agent's aim and of the request."""


def cues_of(step: Step, recent: Recent | None = None) -> Cues:
    """The parts of one output may share their `recent`."""
    recent, structure = recent or Recent(step), Structure(step.output)
    before, after = recent.sources(), reply_sources(step.reply)
    overlap, forms = Overlap(structure, recent, before | after), shape.Forms(structure.texts)
    words, everywhere = overlap.words, np.ones(len(structure.rows))

    line = [*shape.line_cues(structure), *forms.cues(), *overlap.line_cues()]
    line += [column for source in before for column in overlap.line_cues_for(source)]
    line_reply = [column for source in after for column in overlap.line_cues_for(source)]
    line_reply += [overlap.lines_in("reply_calls"), *overlap.numbers_in(*after)]
    line_reply += [everywhere * (step.reply is not None), everywhere * is_edit(after["reply_calls"][0].text)]
    word = overlap.word_cues() + [column for source in before for column in overlap.word_cues_for(source)]
    mentions = sum(overlap.found[source] for source in before if not source.endswith("outputs"))
    texts = recent.call.text[:600], shape.stated_aim(recent), recent.requests[0][:300]
    return Cues(
        line=_table(line),
        line_reply=_table(line_reply),
        line_forms=forms.hashes(),
        line_words=words.leading(words.weights * (1 + mentions), _WORDS_PER_LINE),
        line_spans=structure.spans(),
        word=_table(word),
        word_reply=_table([column for source in after for column in overlap.word_cues_for(source)]),
        word_hashes=words.hashes,
        output=_table([shape.output_cues(step, recent, structure)]).T,
        output_words=np.array([list(map(_first_hashes, texts))], np.int32),
    )


def _table(columns: shape.Columns) -> np.ndarray:
    return np.array(columns, np.float32).T.astype(np.float16, order="C")


def _first_hashes(text: str) -> list[int]:
    hashes = list(dict.fromkeys(map(hash_of, words_in(text))))
    return (hashes + [0] * _WORDS_PER_TEXT)[:_WORDS_PER_TEXT]
