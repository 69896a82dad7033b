"""Signs that the agent used a line: it quoted, opened, searched for or spoke of it."""

import math
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from raypruner.logs.step import Call, Message, Step
from raypruner.logs.task import task_statement
from raypruner.text.outline import Outline
from raypruner.text.quotes import quoted_lines

_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]|\d")
_IN_BACKTICKS = re.compile(r"`([^`\n]{1,200})`")
_DEFINED = re.compile(r"\b(?:def|class) (\w+)")
_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")
_PATH = re.compile(r"[\w./-]+")
_LONG_LISTING = re.compile(r"[-dl][-rwxsStT]{9}")
_SEARCH = re.compile(r"\b(?:e?grep|rg|ag|find|search_\w+|find_file|glob)\b([^|;&\n]*)", re.IGNORECASE)
_RANGE = re.compile(r"\b(\d{1,7}) ?(?:,|:|-|to|&& ?NR ?<=?) ?(\d{1,7})(?:p|\b)")
_LINE_NUMBER = re.compile(r"(?:\b[Ll]ines? |\bgoto |\bopen \S+ |\.\w{1,5}:)(\d{1,7})\b")
_COMMON = frozenset(
    "the and for not this that with from self none true false return import def class are was has have can will "  # noqa: SIM905
    "let now see file line lines code which then than else when what how where should need also but its use".split()
)
_TASK_CHARS = 4000


def evidence(step: Step, reply: Message, outline: Outline) -> dict[str, np.ndarray]:
    """Each signal is between 0 and 1 for every line."""
    count = len(outline.lines)
    acted = "\n".join(call.argument_text() for call in reply.calls)
    searched = " ".join(
        found for call in reply.calls for found in _SEARCH.findall(f"{call.name} {call.argument_text()}")
    )
    asked, task = step.call.argument_text(), task_statement(step)[:_TASK_CHARS]
    names, parts = _Words(_names(text) for text in outline.texts), _Words(_parts(line) for line in outline.lines)
    sources = {"said": reply.content, "acted": acted, "thought": step.thought, "asked": asked, "task": task}
    signals = {
        "quoted": _mask(quoted_lines(step.output, reply), count),
        "just_written": _mask(quoted_lines(step.output, Message("user", asked)), count),
        "searched": names.overlap(_names(searched)),
        "file_opened": _paths_named(outline, acted),
        "file_said": _paths_named(outline, reply.content),
        "number_said": np.isin(outline.numbers, [int(n) for n in _LINE_NUMBER.findall(reply.text()) if int(n)]),
        "range_opened": _in_ranges(outline.numbers, [span for call in reply.calls for span in _ranges(call)]),
    }
    defined = {
        line: outline.name_defined(line).lower() for line in np.flatnonzero(outline.forms["definition"]).tolist()
    }
    for source, text in sources.items():
        code = _code_names(text)
        signals[f"{source}_code"] = names.overlap(code)
        signals[f"{source}_words"] = parts.overlap(_parts(text))
        signals[f"{source}_share"] = names.share(_names(text))
        signals[f"{source}_defines"] = _mask((line for line, name in defined.items() if name in code), count)
    return {name: signal.astype(np.float32) for name, signal in signals.items()}


class _Words:
    """The words of each line. Those that few lines have weigh more."""

    def __init__(self, lines: Iterable[set[str]]) -> None:
        self._lines = list(lines)
        counts = Counter(word for words in self._lines for word in words)
        self._weights = {word: 1 / math.sqrt(count) for word, count in counts.items()}

    def overlap(self, others: set[str]) -> np.ndarray:
        return np.tanh([math.fsum(map(self._weights.__getitem__, words & others)) for words in self._lines])

    def share(self, others: set[str]) -> np.ndarray:
        return np.array([len(words & others) / (len(words) + 1) for words in self._lines])


def _names(text: str) -> set[str]:
    return set(_NAME.findall(text.lower())) - _COMMON


def _code_names(text: str) -> set[str]:
    marked = " ".join([*_IN_BACKTICKS.findall(text), *_DEFINED.findall(text)])
    return _names(marked) | {name.lower() for name in _NAME.findall(text) if _LOOKS_LIKE_CODE.search(name)}


def _parts(text: str) -> set[str]:
    """The words inside names too, cut short so that `parser` meets `parsing`."""
    return {part[:5] for part in set(map(str.lower, _PART.findall(text))) - _COMMON}


def _mask(lines: Iterable[int], count: int) -> np.ndarray:
    return np.isin(np.arange(count), list(lines))


def _paths_named(outline: Outline, text: str) -> np.ndarray:
    """Lines that start or end with a file or folder that the text names, less so if many lines do."""
    named = [path.strip("./").split("/")[-8:] for path in _PATH.findall(text) if "/" in path or "." in path.strip(".")]
    pieces = {"/".join(parts[n : n + size]) for parts in named for n in range(len(parts)) for size in (1, 2, 3)} - {""}
    found: list[str | None] = []
    for line in outline.lines:
        words = _PATH.findall(line)
        ends = ["/".join(word.strip("./").split("/")[-3:]) for word in words[:1] + words[-1:]]
        # A bare name counts only in a listing.
        if len(words) > 1 and not _LONG_LISTING.match(line):
            ends = [end for end in ends if "." in end or "/" in end]
        found.append(next((end for end in ends if end in pieces), None))
    counts = Counter(found)
    return np.array([0 if path is None else counts[path] ** -0.25 for path in found])


def _ranges(call: Call) -> list[tuple[int, int]]:
    """The lines of a file that the call shows."""
    start, length = call.arguments.get("offset"), call.arguments.get("limit")
    if isinstance(start, int) and isinstance(length, int):
        return [(start, start + length)]
    return [(int(first), int(last)) for first, last in _RANGE.findall(call.argument_text()[:400])]


def _in_ranges(numbers: np.ndarray, ranges: list[tuple[int, int]]) -> np.ndarray:
    inside = np.zeros(len(numbers), bool)
    for first, last in ranges:
        inside |= (numbers >= max(first, 1)) & (numbers <= last)
    return inside
