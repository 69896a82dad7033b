"""A line is the text up to and including `\\n`, and no other character breaks one."""

import re
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What `cat -n`, `nl`, `grep -n` and editors put before a line's own text.
_NUMBERED = re.compile(r"(?:\s*|[^\s:]*[./][^\s:]*?[:-])(\d{1,7})(?:[:\t→|-]| {2}|$)")
# Patterns read this much of a line, which bounds their cost on minified files.
_LINE_HEAD = 400
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)?|[()][0-9A-Z]|[78=>M])|\x0f")
# A spinner returns to the start of the line with either of these.
_LINE_START = re.compile(r"\r|\x1b\[[01]?G")
_PLAIN_HEAD = 1000


def split_lines(text: str) -> list[str]:
    """Lines keep their endings, so joining them gives the text back."""
    return _LINE.findall(text)


def visible(line: str) -> str:
    """Return the start of the line as a terminal shows it: no colours, and a progress bar's last state."""
    return _COLOUR.sub("", line.rstrip("\r\n").rpartition("\r")[2][:_LINE_HEAD])


def plain(line: str) -> str:
    """Like `visible`, which stored heads depend on, but it removes every escape and reads further into the line."""
    if "\x1b" not in line:
        return line.rstrip("\r\n").rpartition("\r")[2][:_PLAIN_HEAD].rstrip()
    states = (_ESCAPE.sub("", state[:_PLAIN_HEAD]).rstrip() for state in reversed(_LINE_START.split(line)))
    return next(filter(None, states), "")


def indent_of(text: str) -> int:
    return len(text[: len(text) - len(text.lstrip())].expandtabs(4))


def split_number(line: str) -> tuple[int | None, str]:
    """Return the number that a viewer printed before the line, and the line's own text."""
    text = visible(line)
    numbered = _NUMBERED.match(text)
    return (int(numbered[1]), text[numbered.end() :]) if numbered else (None, text)


def lines_at(text: str, offsets: Iterable[int]) -> np.ndarray:
    """Return the line, from 0, that holds each character offset."""
    ends = np.fromiter(accumulate(map(len, split_lines(text))), np.int64)
    return np.searchsorted(ends, np.fromiter(offsets, np.int64), side="right").astype(np.int32)


def from_splitlines_numbers(text: str, numbers: Iterable[int]) -> list[int]:
    """Convert line numbers (from 1) that count by `str.splitlines()`. A line is named if any part of it was."""
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    return sorted({int(line) + 1 for line in lines_at(text, (starts[number - 1] for number in numbers))})
