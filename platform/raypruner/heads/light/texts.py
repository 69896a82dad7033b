"""The words, lines and file names of a text that an output is compared with."""

import re
import zlib
from functools import cached_property, lru_cache
from itertools import chain, pairwise

from raypruner.logs.step import Call

WORD = re.compile(r"[^\W\d]\w{1,59}|\d{2,6}")
FILE = re.compile(r"(?<![\w.-])[\w.-]{1,80}\.[A-Za-z]\w{0,5}\b")
HASHES = 2**18
_WORD_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_ESCAPE = re.compile(r"\\[nrtbsw]")
_FILE_AND_LINE = re.compile(rf'({FILE.pattern})(?:[:(]|", line |#L)(\d{{1,6}})')
_HIT_NUMBER = re.compile(r"^ *(\d{1,6}):", re.MULTILINE)
# A viewer's line number or a search's file and line, and then a diff's sign.
_LINE_PREFIX = re.compile(r"^(?:[ \t]*+\d++[:\t→|-]|[^\s:]{1,200}?[:-]\d{1,7}[:-])?[+-]?", re.MULTILINE)
_PLUMBING_ARGUMENTS = ("workdir", "yield_time_ms", "max_output_tokens", "timeout", "session_id")
_PLUMBING = re.compile(
    rf'"?(?:{"|".join(_PLUMBING_ARGUMENTS)})"?: ?(?:"[^"]{{0,400}}"|\d+)'
    r"|(?:const \w{1,40} ?= ?)?await tools\.|text\(\w{1,40}\.output\)|\bcd \S{1,400} &&"
)
# All of an absolute path but its last two or three parts, which is the same in every call of a run.
_OUTER_FOLDERS = re.compile(r"(?<![\w.@/-])/(?:[\w.@-]++/){2,20}(?=[\w.@-]++/[\w.@-]++/?[\w.@-]*+(?!/))")
# A longer text is mostly a file, so only its two ends are read.
_END_CHARS = 6000


class Text:
    """Each view is made on first use. `text_of` shares them between the steps of a run."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_in(self.text))

    @cached_property
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset(pairwise(words_in(self.text)))

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset(chain.from_iterable(map(stems_of, self.words)))

    @cached_property
    def lines(self) -> frozenset[str]:
        return frozenset(map(str.strip, _LINE_PREFIX.sub("", self.text).split("\n")))

    @cached_property
    def changed_lines(self) -> frozenset[str]:
        lines = self.text.split("\n") if "\n@@" in self.text else ()
        return frozenset(line[1:].strip() for line in lines if line.startswith(("+", "-")))

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(FILE.findall(self.text))

    @cached_property
    def places(self) -> frozenset[tuple[str, int]]:
        """The file and line of each search hit, error or frame."""
        return frozenset((file, int(number)) for file, number in _FILE_AND_LINE.findall(self.text))

    @cached_property
    def hit_numbers(self) -> frozenset[int]:
        """The lines that a search of one file found."""
        return frozenset(map(int, _HIT_NUMBER.findall(self.text)))


_shared_text = lru_cache(maxsize=256)(Text)


def text_of(text: str) -> Text:
    return _shared_text(ends_of(text))


def ends_of(text: str) -> str:
    return text if len(text) <= 2 * _END_CHARS + 1 else f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"


def words_in(text: str) -> list[str]:
    return WORD.findall(_ESCAPE.sub(" ", text))


@lru_cache(maxsize=2**14)
def stems_of(word: str) -> tuple[str, ...]:
    """Cut a word into stems, so that `parseHeaders` has both of its in common with "parsing the header"."""
    return tuple(part.lower().rstrip("se")[:5] for part in _WORD_PART.findall(word))


def hash_of(term: str) -> int:
    return zlib.crc32(term.lower().encode(errors="replace")) % HASHES


def call_text(call: Call) -> str:
    """Return the tool's name and what the agent chose to give it."""
    values = (str(value) for name, value in call.arguments.items() if name not in _PLUMBING_ARGUMENTS)
    return _without_plumbing(ends_of(" ".join([call.name, *values])))


@lru_cache(maxsize=512)
def _without_plumbing(text: str) -> str:
    if "tools." in text:  # a Codex script holds its commands as JavaScript strings
        text = text.replace('\\"', '"').replace("\\n", "\n")
    return _OUTER_FOLDERS.sub("/", _PLUMBING.sub(" ", text))
