"""A line was needed if the agent quoted, opened, searched for or spoke of it. Its form is evidence too."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from raypruner.logs.framing import inserted_lines
from raypruner.logs.kinds import kinds_of, script_tools
from raypruner.logs.quotes import quoted_lines
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.task import latest_request, task_statement
from raypruner.logs.views import viewed_files
from raypruner.pruning.guards import origin_of
from raypruner.text import error_forms
from raypruner.text.diagnostics import error_lines
from raypruner.text.layout import Layout
from raypruner.text.lines import plain, visible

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
_NEAR_TURNS, _RECENT_EDITS = 3, 3
_SHOWS_A_RANGE = re.compile(r"\b(?:offset|view_range|sed -n)\b")
_FORMS = {
    "punctuation": r"[\W_]+$",
    "wrapper": r"</?[a-z_]+>$|OBSERVATION:$|bash-\$$|\((?:Open file|Current directory): |\[(?:Current work|Python int)"
    r"|Review the changes|Chunk ID: |Wall time|Original token count|Script completed|Output:$"
    r"|Please try a different|The output of your last command"
    r"|If you're (?:looking|using)|If you really need",
    "heading": r"(?:Observation: )?(?:Here's the |The file \S+ has been|\[File: |Found \d+ matches|File created)",
    "exit_status": r"<returncode>|[\[A-Z][\w ]{0,40}[Ee]?xit(?:ed with)? code:? \d",
    "import": r"\s*(?:import |from \S+ import |package |use |using |#include)",
    "branch": r"\s*(?:\} )?(?:if|elif|else|for|while|try|except|catch|with|switch|match|return|raise|throw|yield)\b",
    "library": r".*(?:site-packages|node_modules|/lib/python\d|__pycache__|\.pyc$)",
    "warning": r".*(?:Warning|warn)",
    "passed": r".*(?: PASSED\b|\.\.\. ok$| ok$)",
    "added": r"\+(?!\+)",
    "removed": r"-(?![-r])",
    "title": r"#{1,4} \S",
    "diff_header": r"diff --git|@@ |\+\+\+ |--- a/",
    "pointed_at": r"> {2,}\S|E {2,}\S",
}


def line_forms(step: Step, layout: Layout) -> dict[str, np.ndarray]:
    """Say of each line whether it has each named form."""
    texts, count = layout.texts, len(layout.lines)
    forms = {name: np.array([bool(re.match(form, text)) for text in texts]) for name, form in _FORMS.items()}
    forms["library"] |= np.array(["site-packages" in line for line in layout.lines])
    forms["error"] = _mask(error_lines(layout.lines, origin_of(step)), count) & ~forms["exit_status"]
    forms["repeated"] = ~_mask({text: line for line, text in reversed(list(enumerate(texts)))}.values(), count)
    forms["error_detail"] = forms["error"].copy()
    forms["error"] &= np.array([_names_an_error(plain(line)) for line in layout.lines])
    forms["wrapper"] |= _mask(inserted_lines(layout.lines), count)
    forms["top_level"] = (layout.indents == 0) & ~layout.blank
    forms["definition"] = layout.definitions() == np.arange(count)
    return {**forms, "blank": layout.blank, "prose": layout.prose}


def _names_an_error(text: str) -> bool:
    return bool(
        error_forms.HEADLINE.match(text) or error_forms.INSIDE_HEADLINE.search(text) or error_forms.RESULT.search(text)
    )


def output_facts(step: Step, turns: Sequence[Message]) -> dict[str, bool]:
    """These facts hold for the whole output. They tell how much of it is likely to matter."""
    names = [path.rpartition("/")[2] for path in viewed_files(step)]
    request = latest_request(step)

    def is_named_in(texts: Iterable[str]) -> bool:
        return any(name in text for text in texts for name in names)

    return {
        "edited_before": is_named_in(_edits(step.history)),
        "edited_next": is_named_in(_edits(turns[:1])),
        "edited_later": is_named_in(_edits(turns[1:])),
        "requested": is_named_in([request]),
        "range_shown": bool(_SHOWS_A_RANGE.search(str(step.call.arguments))),
        "document": any(name.endswith(".md") for name in names),
        "tests": any("test" in name for name in names),
        "reviewing": "review" in request[:_TASK_CHARS].lower(),
        "follow_up": request != task_statement(step),
        "has_thought": bool(step.thought),
        "parallel_calls": len(turns[0].calls) > 1,
    }


def _edits(messages: Sequence[Message]) -> list[str]:
    calls = (call for message in messages for call in message.calls)
    return [call.argument_text() for call in calls if "edit" in kinds_of(call) or "apply_patch" in script_tools(call)]


def evidence(step: Step, turns: Sequence[Message], layout: Layout) -> dict[str, np.ndarray]:
    """Each signal is between 0 and 1 for every line."""
    count, reply, near = len(layout.lines), turns[0], turns[1 : 1 + _NEAR_TURNS]
    acted = "\n".join(call.argument_text() for call in reply.calls)
    searched = " ".join(
        found for call in reply.calls for found in _SEARCH.findall(f"{call.name} {call.argument_text()}")
    )
    asked, task = step.call.argument_text(), task_statement(step)[:_TASK_CHARS]
    names, parts = _Words(_names(text) for text in layout.texts), _Words(_parts(visible(line)) for line in layout.lines)
    sources = {"said": reply.content, "acted": acted, "thought": step.thought, "asked": asked, "task": task}
    sources |= {
        "request": latest_request(step)[:_TASK_CHARS],
        "edits": "\n".join(edit[:_TASK_CHARS] for edit in _edits(step.history)[-_RECENT_EDITS:]),
        "later": "\n".join(turn.text()[:_TASK_CHARS] for turn in near),
    }
    signals = {
        "quoted": _mask(quoted_lines(step.output, reply), count),
        "quoted_later": _mask(quoted_lines(step.output, *turns[1:]), count),
        "file_opened_later": _paths_named(layout, sources["later"]),
        "just_written": _mask(quoted_lines(step.output, Message("user", asked)), count),
        "searched": names.overlap(_names(searched)),
        "file_opened": _paths_named(layout, acted),
        "file_said": _paths_named(layout, reply.content),
        "number_said": np.isin(layout.numbers, [int(n) for n in _LINE_NUMBER.findall(reply.text()) if int(n)]),
        "range_opened": _in_ranges(layout.numbers, [span for call in reply.calls for span in _ranges(call)]),
    }
    for source, text in sources.items():
        code = _code_names(text)
        signals[f"{source}_code"] = names.overlap(code)
        signals[f"{source}_words"] = parts.overlap(_parts(text))
        signals[f"{source}_share"] = names.share(_names(text))
        signals[f"{source}_defines"] = np.array([(name or "").lower() in code for name in layout.names])
    return {name: signal.astype(np.float32) for name, signal in signals.items()}


class _Words:
    """A word weighs more the fewer lines have it."""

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
    """Split names into words, and cut each short so that `parser` meets `parsing`."""
    return {part[:5] for part in set(map(str.lower, _PART.findall(text))) - _COMMON}


def _mask(lines: Iterable[int], count: int) -> np.ndarray:
    return np.isin(np.arange(count), list(lines))


def _paths_named(layout: Layout, text: str) -> np.ndarray:
    """Score lines that start or end with a path that the text names. A path on many lines counts for less."""
    named = [path.strip("./").split("/")[-8:] for path in _PATH.findall(text) if "/" in path or "." in path.strip(".")]
    pieces = {"/".join(parts[n : n + size]) for parts in named for n in range(len(parts)) for size in (1, 2, 3)} - {""}
    found: list[str | None] = []
    for line in map(visible, layout.lines):
        words = _PATH.findall(line)
        ends = ["/".join(word.strip("./").split("/")[-3:]) for word in words[:1] + words[-1:]]
        # A bare name counts only in a listing.
        if len(words) > 1 and not _LONG_LISTING.match(line):
            ends = [end for end in ends if "." in end or "/" in end]
        found.append(next((end for end in ends if end in pieces), None))
    counts = Counter(found)
    return np.array([0 if path is None else counts[path] ** -0.25 for path in found])


def _ranges(call: Call) -> list[tuple[int, int]]:
    """Return the ranges of a file that the call shows."""
    start, length = call.arguments.get("offset"), call.arguments.get("limit")
    if isinstance(start, int) and isinstance(length, int):
        return [(start, start + length)]
    return [(int(first), int(last)) for first, last in _RANGE.findall(call.argument_text()[:400])]


def _in_ranges(numbers: np.ndarray, ranges: list[tuple[int, int]]) -> np.ndarray:
    inside = np.zeros(len(numbers), bool)
    for first, last in ranges:
        inside |= (numbers >= max(first, 1)) & (numbers <= last)
    return inside
