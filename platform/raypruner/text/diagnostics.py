"""These rules find what a program reports as wrong: each error with its place and its details.

A report starts at a headline. Its details run on until the next headline or the next line of routine output.
Every pattern reads a bounded part of a line, so the time is linear in the length of the output.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import zip_longest

from raypruner.text import error_forms as forms
from raypruner.text.frames import frame_lines, is_frame, is_library
from raypruner.text.lines import indent_of, plain
from raypruner.text.prefixes import printed_text

_PATCH_HEADER = ("index ", "--- ", "+++ ", "new ", "old ", "deleted ", "similarity ", "rename ", "copy ", "Binary ")
_MOST_FLUSH_LINES, _MOST_MESSAGE_LINES, _MOST_INDENTED_LINES, _MOST_VALUE_LINES = 4, 16, 24, 60
_FIRST_REPEATS, _LAST_LINES = 2, 40


class Origin(Enum):
    """What an output holds decides which of its lines can be errors."""

    SOURCE = auto()
    """In files, searches, listings and diffs, only the shell's own complaints are errors."""
    MIXED = auto()
    """Where those stand beside a program's output, an error must have a known form."""
    PROGRAM = auto()
    """In a program's output or a log, an error word is enough."""
    LINTER = auto()
    """In a linter's output, warnings count too."""


class _Role(Enum):
    HEADLINE = auto()
    TITLE = auto()
    RESULT = auto()
    ROUTINE = auto()
    OTHER = auto()


@dataclass
class _Report:
    """A report collects the lines of one error."""

    lines: list[int]
    indent: int
    flush_left: int = _MOST_FLUSH_LINES
    """This many more lines may follow straight on without being indented under the headline."""
    indented_left: int = _MOST_INDENTED_LINES
    values_left: int = 0
    compares: bool = False
    awaits_exception: bool = False
    """A Python traceback names its exception last."""
    was_expected: bool = False
    """The error comes from tests that passed, so its place is enough."""
    has_place: bool = False
    frames: set[str] = field(default_factory=set)

    def always_takes(self, text: str) -> bool:
        """A compared value may look like anything, even like another error."""
        return bool(forms.POINTED_AT.match(text) or (self.compares and forms.CHANGED.match(text)))

    def take(self, index: int, texts: Sequence[str]) -> bool:
        """Take the line if it is a detail of this error, and say whether it was."""
        text, count = texts[index], len(self.lines)
        if not text:
            follows_label = self.values_left == _MOST_VALUE_LINES and texts[index - 1].endswith(":")
            self.flush_left, self.values_left = 0, self.values_left * follows_label
        elif is_frame(text):
            if not (is_library(text) or text in self.frames or (self.was_expected and self.has_place)):
                self.lines += frame_lines(index, texts)
                self.has_place = True
            self.frames.add(text)
            self.flush_left = self.values_left = self.indented_left = 0
        elif forms.VALUE.match(text):
            self.compares, self.values_left = True, _MOST_VALUE_LINES
            self.lines.append(index)
        elif self.always_takes(text) or self._make_room_for(text):
            self.lines.append(index)
        return len(self.lines) > count

    def _make_room_for(self, text: str) -> bool:
        if self.values_left:
            self.values_left -= 1
        elif self.indented_left and (indent_of(text) > self.indent or forms.GUTTER.match(text)):
            self.indented_left -= 1
        elif self.flush_left:
            self.flush_left -= 1
        else:
            self.indented_left = 0
            return False
        return True


def error_lines(lines: Sequence[str], origin: Origin = Origin.PROGRAM) -> set[int]:
    """Find exit statuses, totals, and each distinct error with its place, its values and the user's own frames."""
    texts = list(map(plain if origin is Origin.SOURCE else printed_text, lines))
    found = {index for index, text in enumerate(texts) if forms.SHELL_STATUS.match(text)}
    if origin is Origin.SOURCE:
        return found
    if any("warning" in text and forms.FAILED_ON_WARNINGS.search(text) for text in texts):
        origin = Origin.LINTER
    has_failed = origin is not Origin.MIXED and any(forms.FAILED_STATUS.match(texts[index]) for index in found)
    if has_failed and not any(map(_is_headline, texts)):
        # The program has said why in a form that is not known here, and most say it last.
        found.update(range(len(texts))[-_LAST_LINES:])
    alike: dict[tuple[str, ...], list[list[int]]] = defaultdict(list)
    for report in _reports(_without_patches(texts), origin):
        if all(indent_of(texts[index]) for index in report):
            found.update(report)  # it belongs to a record above it, as `"status": "failed"` does
        else:
            alike[tuple(forms.VARYING.sub("", texts[index]) for index in report)].append(report)
    return found.union(*(report for reports in alike.values() for report in (*reports[:_FIRST_REPEATS], reports[-1])))


def _reports(texts: Sequence[str], origin: Origin) -> Iterator[list[int]]:
    """Yield the lines of each error, and each other line that stays by itself."""
    # Tests log errors on purpose. Within a run that passed, an error word is not enough.
    passing = _passing_runs(texts)
    report: _Report | None = None
    heading: list[int] = []
    for index, (text, role) in enumerate(zip(texts, _roles(texts, origin), strict=True)):
        words_count = origin is not Origin.MIXED and index not in passing
        if report and report.always_takes(text):
            role = _Role.OTHER
        elif report and report.awaits_exception and text and not indent_of(text):
            report = _report_from(text, [*report.lines, index])
            continue
        elif report and (role in (_Role.HEADLINE, _Role.TITLE, _Role.ROUTINE) or forms.PROGRESS.match(text)):
            yield report.lines
            report = None
        if role is _Role.HEADLINE:
            report = _report_from(text, [*heading, *_lines_above(index, texts), index])
            report.was_expected = index in passing
        elif role is _Role.TITLE:
            # pytest prints the test's source under its title, and marks the lines that matter.
            report = _Report([index], 0, flush_left=0, indented_left=0)
        elif role is _Role.RESULT:
            yield [index]
        elif role is _Role.OTHER and not (report and report.take(index, texts)) and words_count:
            if is_frame(text):
                yield [] if report or is_library(text) else frame_lines(index, texts)
            elif _is_logged_error(text) and not (report and indent_of(text) > report.indent and report.frames):
                if report and (report.compares or indent_of(text) > report.indent):
                    yield [index]
                else:
                    yield report.lines if report else []
                    report = _Report([index], indent_of(text), _MOST_MESSAGE_LINES * text.endswith(":"))
            elif not report and index and forms.EXPECTED.match(text):
                report = _report_from(text, [index - 1, index])
        # ESLint indents its findings under their file, whose path may hold anything.
        heads_findings = index + 1 < len(texts) and re.match(r" ++\d++:\d++ ", texts[index + 1])
        if role is not _Role.HEADLINE and (forms.HEADING.match(text) or (heads_findings and text[:1].strip())):
            heading = [index]
    if report:
        yield report.lines


def _passing_runs(texts: Sequence[str]) -> set[int]:
    """Find the lines from the first sign of each run of tests to its total, where none failed."""
    found: set[int] = set()
    start = None
    for index, text in enumerate(texts):
        has_failed = forms.SOME_FAILED.match(text)
        if has_failed or forms.ALL_PASSED.match(text):
            found.update(() if has_failed or start is None else range(start, index))
            start = None
        elif start is None and forms.TESTS_BEGIN.match(text):
            start = index
    return found


def _roles(texts: Sequence[str], origin: Origin) -> Iterator[_Role]:
    role, in_warning = _Role.OTHER, False
    for text, below in zip_longest(texts, texts[1:], fillvalue=""):
        is_warning = bool(forms.WARNING.match(text))
        in_warning = (
            (is_warning and origin is not Origin.LINTER)
            or (": note: " in text and (in_warning or is_library(text)))
            or (in_warning and bool(forms.GUTTER.match(text) or forms.ARROW.match(text)) and not _is_headline(text))
        )
        if in_warning or forms.ROUTINE.match(text):
            role = _Role.ROUTINE
        elif forms.ARROW.match(text):
            role = _Role.OTHER if role is _Role.HEADLINE else _Role.HEADLINE
        elif is_warning or _is_headline(text) or (below.endswith(":") and forms.TIMED_TEST.match(text)):
            role = _Role.HEADLINE
        elif forms.TEST_TITLE.match(text):
            role = _Role.TITLE
        else:
            role = _Role.RESULT if forms.RESULT.search(text) else _Role.OTHER
        yield role


def _is_headline(text: str) -> bool:
    return bool(forms.HEADLINE.match(text) or forms.INSIDE_HEADLINE.search(text)) and not is_frame(text)


def _is_logged_error(text: str) -> bool:
    has_word = forms.ERROR_WORD.search(text) and forms.ERROR_WORD.search(forms.NO_ERROR.sub("", text))
    return bool(has_word) and not forms.LOGGED_WARNING.search(text)


def _report_from(headline: str, lines: list[int]) -> _Report:
    compares = bool(forms.COMPARISON.search(headline))
    # A test's or a panic's own message may run over many lines.
    flush = _MOST_MESSAGE_LINES if re.search(r"panicked|Assertion", headline) else _MOST_FLUSH_LINES
    is_traceback = headline.startswith("Traceback (")
    return _Report(lines, indent_of(headline), flush, compares=compares, awaits_exception=is_traceback)


def _lines_above(index: int, texts: Sequence[str]) -> list[int]:
    """Rust and Ruff print the message above the place, and Node and Bun the line of code above the error."""
    if forms.ARROW.match(texts[index]) and index:
        return [index - 1]
    if not re.match(r"\w*(?:Error|error)\b", texts[index]):
        return []
    carets = (line for line in range(max(index - 2, 1), index) if forms.CARET.match(texts[line]))
    return [line for caret in carets for line in (caret - 1, caret)]


def _without_patches(texts: Sequence[str]) -> list[str]:
    """Blank out what `git diff` printed, because an error word in a changed file is not an error."""
    kept, in_patch, in_hunk = [], False, False
    for text in texts:
        if text.startswith(("diff --git ", "diff --cc ")):
            in_patch, in_hunk = True, False
        elif in_patch and text.startswith("@@"):
            in_hunk = True
        elif in_patch and text and not text.startswith(tuple(" +-\\") if in_hunk else _PATCH_HEADER):
            in_patch = False
        kept.append("" if in_patch else text)
    return kept
