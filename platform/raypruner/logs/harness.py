"""The text that harnesses put around outputs and into user messages. The log readers and the proxy share it."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

OUTPUT_WRAPPER = re.compile(
    r'\s*(?:<returncode>|\{\s*"returncode"|OBSERVATION:|EXECUTION RESULT of |(?P<plain_word>Observation:))'
)
"""The start of an output that comes back as a user message. A person may write the `plain_word` too."""
WRAPPER_ALONE = re.compile(r"(?:OBSERVATION|EXECUTION RESULT of \[[^\]]*\]):\s*")
# Codex and Claude Code write these into the user's messages, sometimes into the same one as the task.
INSERTED_TEXT = re.compile(
    r"^[ \t]*<(system-reminder|environment_context|user_instructions|(?:local-)?command-\w+)>.*?(?:</\1>|\Z)"
    r"|^# AGENTS\.md instructions.*?(?:</INSTRUCTIONS>|\Z)"
    r"|^Caveat: The messages below[^\n]*",
    re.MULTILINE | re.DOTALL,
)
# mini-swe-agent's default template writes a command's lines into one JSON string, or its two ends into two.
_MINI_START = re.compile(r'\{\n  "returncode": -?\d+,\n  "output')
_MINI_OUTPUT = re.compile(r'\n  "output(?:_head|_tail)?": ("[^"\\\n]*+(?:\\.[^"\\\n]*+)*+")')
_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}


class Span(NamedTuple):
    """An output inside a result's text. `encode` writes another output in the same way."""

    start: int
    raw: str
    output: str
    encode: Callable[[str], str] = str


def spans_of(text: str) -> list[Span]:
    """Find the outputs inside an envelope. Text in no envelope is one output."""
    try:
        spans = list(_mini_spans(text))
    except (ValueError, RecursionError):
        spans = []
    return spans or [Span(0, text, text)]


def _mini_spans(text: str) -> Iterator[Span]:
    if _MINI_START.match(text) and json.loads(text):
        for found in _MINI_OUTPUT.finditer(text):
            yield Span(
                found.start(1), found[1], json.loads(found[1]), lambda new: json.dumps(new).translate(_HTML_ESCAPES)
            )
