"""Parsing text as JSON Lines or as documents, and saving what is whole of a log that was cut off."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from raypruner.support.errors import summary

OnProblem = Callable[[str, str], None]
"""Takes a place and what is wrong there. Reading goes on unless it raises."""
Lines = Iterator[tuple[int, str]]
Values = Iterator[tuple[str, Any]]

RUN_KEYS = ("messages", "history", "trajectory", "steps", "events", "input")
"""Where the formats keep a run's list of messages."""
_OPENS_VALUE = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:[{\[]|$))')
_NEXT_TOKEN = re.compile(r"[^\s,:]|\Z")
# A captured stream may start with warnings. After this many lines without JSON, it is not a log.
_MOST_STRAY_LINES = 50
_DEEPEST_RUN = 3
_decode = json.JSONDecoder().raw_decode


def json_values(name: str, lines: Lines, on_problem: OnProblem, limit: int) -> Values:
    head: list[tuple[int, str]] = []
    said: list[str] = []
    for number, line in lines:
        head.append((number, line))
        if line and not line.isspace():
            said.append(line)
            if len(said) > _MOST_STRAY_LINES or any(map(_OPENS_VALUE.match, said[-2:-1])):
                break
    if not any(map(_OPENS_VALUE.match, said)):
        if said:
            on_problem(f"{name}:1", "not JSON: expected one JSON object per line, or a document")
        return
    # A line that another object follows at the margin is a line of JSON Lines, even if it is broken.
    first = said[0]
    if len(said) != 2 or not _OPENS_VALUE.match(first) or first[0] + said[1][:2] == '{{"' or _parses(first):
        yield from _line_values(name, chain(head, lines), on_problem)
    else:
        yield from _documents(name, chain(head, lines), on_problem, limit)


def _parses(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _line_values(name: str, lines: Lines, on_problem: OnProblem) -> Values:
    for number, line in lines:
        try:
            value = json.loads(line) if line and not line.isspace() else None
        except (ValueError, RecursionError) as error:
            is_cut = _OPENS_VALUE.match(line) and not line.endswith("\n")
            fault = "cut off in mid-line" if is_cut else summary(error)
            on_problem(f"{name}:{number}", f"not one JSON object per line: {fault}")
            value = _whole_part(line.strip())
        if value is not None:
            yield f"{name}:{number}", value


def _documents(name: str, lines: Lines, on_problem: OnProblem, limit: int) -> Values:
    """Values that span lines: one, or several in a row as `jq` prints them."""
    gathered = io.StringIO(newline="")
    for _, line in lines:
        gathered.write(line)
        if gathered.tell() > limit:
            on_problem(name, f"the document is over {limit >> 20} MiB; save it as JSON Lines")
            return
    text, end, count = gathered.getvalue(), 0, 0
    while (start := _skip(text, end)) < len(text):
        count += 1
        place = name if count == 1 else f"{name}: document {count}"
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            on_problem(place, f"cut off or damaged: {summary(error)}")
            value, end = _whole_part(text[start:]), len(text)
        if value is not None:
            yield place, value


def _whole_part(text: str) -> Any:
    """The runs and messages that end before the text breaks, or None. Half a message is never returned."""
    value = _up_to_break(text, 0, 0)
    return value if _holds_messages(value) else None


def _holds_messages(value: Any) -> bool:
    if isinstance(value, dict):
        return "tool_call" not in value and any(isinstance(value.get(key), list) for key in RUN_KEYS)
    return bool(value)


def _up_to_break(text: str, start: int, depth: int) -> Any:
    if depth > _DEEPEST_RUN or text[start : start + 1] not in ("{", "["):
        return None
    is_object, items, end = text[start] == "{", [], start + 1
    try:
        while True:
            item, end = _decode(text, _skip(text, end))
            items.append(item)
    except (ValueError, RecursionError):
        last = _up_to_break(text, _skip(text, end), depth + 1)
    if is_object:  # its keys and values alternate
        pairs = zip(items[::2], [*items[1::2], last], strict=False)
        return {key: value for key, value in pairs if isinstance(key, str)}
    return [*items, last] if _holds_messages(last) else items


def _skip(text: str, start: int) -> int:
    token = _NEXT_TOKEN.search(text, start)
    return token.start() if token else len(text)
