"""Outputs that a harness wraps in JSON: reading them as lines, and writing them back with all else unchanged."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from raypruner.logs.calls import is_script, printed_calls, script_calls
from raypruner.logs.step import Call, Step

_CHARACTERS = r'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_MEMBER = rf'\s*+"(?!output")\w{{1,40}}": ?(?:"{_CHARACTERS}"|[\w.+-]++)'
# mini-swe-agent's default template writes a command's lines into one JSON string, or its two ends into two.
_MINI_START = re.compile(r'\{\n  "returncode": -?\d+,\n  "output')
_MINI_OUTPUT = re.compile(rf'\n  "output(?:_head|_tail)?": "({_CHARACTERS})"')
_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}
# Codex may cut the JSON in its middle or at its end, so it is found by pattern and not parsed.
_SCRIPT_HEADER = re.compile(r"Script (\w+)[^\n]{0,200}\nWall time[^\n]{0,200}\nOutput:\n\n?")
_CODEX_OBJECT = re.compile(rf'\{{((?:{_MEMBER},)*+)\s*+"output": ?"({_CHARACTERS})("(?:,{_MEMBER})*+\s*+\}})?')
_CODEX_SHELL = re.compile(rf'\{{"output": ?"({_CHARACTERS})", ?"metadata": ?\{{"exit_code"')
_JSON_PUNCTUATION = re.compile(r"[\s{}\[\],]*")
_JSON_ESCAPES = re.compile(r'(?:\\u[\da-fA-F]{4}|\\["\\/bfnrt])+')
_ESCAPED_LINE = re.compile(r"((?:[^\\]|\\[^n])*+)(?:\\n|\Z)")
MAX_OUTPUTS_IN_A_TEXT = 256
"""A text with more envelopes is data that a command printed."""


class Span(NamedTuple):
    """An output inside one text of a result."""

    start: int
    raw: str
    output: str
    escape: Callable[[str], str] | None = None
    """The envelope writes a line in this way. It is None for plain text."""
    call: Call | None = None
    """Of the calls in a script, this one gave the output. It is None unless that is certain."""

    def encode(self, text: str) -> str:
        """Return what stands for `text` in the place of `raw`. A line that stays keeps its spelling."""
        if text == self.output or not self.escape:
            return self.raw if text == self.output else text
        spelling = {_unescape(line): line for line in _ESCAPED_LINE.findall(self.raw)}
        return "\\n".join(spelling.get(line) or self.escape(line) for line in text.split("\n"))

    def step_of(self, whole: Step) -> Step:
        if self.output is whole.output:
            return whole
        return replace(
            whole, output=self.output, call=replace(self.call, id=whole.call.id) if self.call else whole.call
        )


def spans_of(call: Call, texts: Sequence[str]) -> list[list[Span]]:
    """Find the outputs in each text of a result. A text in no envelope is one output."""
    header = _SCRIPT_HEADER.match(texts[0]) if texts else None
    if not header and not is_script(call):
        return [_enveloped(text) or [Span(0, text, text)] for text in texts]
    spans = [_codex_spans(text) or [Span(0, text, text)] for text in texts]
    if header and len(texts) > 1 and header.end() == len(texts[0]):
        spans[0] = []
    if header and header[1] == "completed" and len(script_calls(call)) > 1:
        _name_calls(spans, printed_calls(call))
    return spans


def inner_steps(step: Step, blocks: Sequence[str] = ()) -> list[Step]:
    """Return a step for each output inside the step's envelope, or the step itself if it has none.

    `blocks` are the texts that the output was joined from. Codex gives each `text(...)` of a script its own.
    """
    texts = blocks if len(blocks) > 1 and _SCRIPT_HEADER.match(step.output) else [step.output]
    return [span.step_of(step) for spans in spans_of(step.call, texts) for span in spans]


def with_outputs(step: Step, outputs: Sequence[str]) -> str:
    """Return the step's output with a new text for each of its `inner_steps`."""
    (spans,) = spans_of(step.call, [step.output])
    pieces = cut_at(step.output, spans)
    pieces[1::2] = (span.encode(output) for span, output in zip(spans, outputs, strict=True))
    return "".join(pieces)


def cut_at(text: str, spans: Sequence[Span]) -> list[str]:
    """Cut the text at both ends of each span, so that the pieces with odd indexes are the spans."""
    pieces, end = [], 0
    for span in spans:
        pieces += [text[end : span.start], span.raw]
        end = span.start + len(span.raw)
    return [*pieces, text[end:]]


def _enveloped(text: str) -> list[Span]:
    if not text.startswith("{"):
        return []
    if _MINI_START.match(text) and _is_json(text):
        return [_json_span(found, 1, _escape_for_html) for found in _MINI_OUTPUT.finditer(text)]
    if found := _CODEX_SHELL.match(text):
        return [_json_span(found, 1, _escape)]
    return _codex_spans(text) if text.startswith('{"chunk_id":') else []


def _codex_spans(text: str) -> list[Span]:
    """Find the results that a script printed as JSON, and the plain lines between them."""
    objects = list(filter(_is_codex_result, _CODEX_OBJECT.finditer(text))) if '"output":' in text else []
    if not 0 < len(objects) <= MAX_OUTPUTS_IN_A_TEXT:
        return []
    spans: list[Span] = []
    header = _SCRIPT_HEADER.match(text)
    plain_from = header.end() if header else 0
    for found in objects:
        spans += _plain_span(text, plain_from, text.rfind("\n", plain_from, found.start()) + 1)
        spans.append(_json_span(found, 2, _escape))
        plain_from = text.find("\n", found.end()) + 1 or len(text)
    return [*spans, *_plain_span(text, plain_from, len(text))]


def _is_codex_result(found: re.Match[str]) -> bool:
    """A script may print a few fields of a result. Other JSON with an `output` is what a command printed."""
    if '"chunk_id":' in found[1]:
        return True
    is_outermost = found.string[max(found.start() - 1, 0) : found.start()] in ("", "\n", "[", ",")
    others = found[1] + (found[3] or "")
    return bool(found[3]) and is_outermost and (others == '"}' or '"exit_code":' in others or '"session_id":' in others)


def _plain_span(text: str, start: int, stop: int) -> Iterator[Span]:
    if not _JSON_PUNCTUATION.fullmatch(plain := text[start:stop]):
        # The last line break separates it from the JSON that follows, and must stay.
        plain = plain.removesuffix("\n") if stop < len(text) else plain
        yield Span(start, plain, plain)


def _name_calls(spans: list[list[Span]], calls: list[Call]) -> None:
    """Each `text(...)` gives one block. Where a log has joined the blocks, only JSON can be told apart."""
    if not spans[0] and len(spans) == len(calls) + 1:
        groups = [[(found, number) for number in range(len(found))] for found in spans[1:]]
    else:
        groups = [[(found, number)] for found in spans for number, span in enumerate(found) if span.escape]
    for group, call in zip(groups, calls, strict=True) if len(groups) == len(calls) else ():
        for found, number in group if "cmd" in call.arguments or call.name != "exec_command" else ():
            found[number] = found[number]._replace(call=call)


def _json_span(found: re.Match[str], group: int, escape: Callable[[str], str]) -> Span:
    return Span(found.start(group), found[group], _unescape(found[group]), escape)


def _unescape(raw: str) -> str:
    try:
        return str(json.loads(f'"{raw}"', strict=False))
    except ValueError:  # a cut went through an escape
        return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), raw)


def _escape(line: str) -> str:
    return json.dumps(line, ensure_ascii=False)[1:-1]


def _escape_for_html(line: str) -> str:
    return json.dumps(line)[1:-1].translate(_HTML_ESCAPES)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
