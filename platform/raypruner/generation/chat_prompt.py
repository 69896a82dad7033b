"""From a chat request to token ids in the backbone's own dialect, and where its tool outputs lie among them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.tokens import ChatTemplate, TextTokenizer
from raypruner.generation.wire import ChatRequest, Json, Refusal
from raypruner.logs.step import Call, Message
from raypruner.support.errors import UserError
from raypruner.text.lines import lines_at

_PROBE = Call("probe_name", {"key": "probe_value"})
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _PROBE.name,
        "description": "probe_description",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}
# Fields of transformers' response templates, which few tokenizers ship yet.
_PROSE = {"content": {}, "reasoning_content": {"open": "<think>", "close": "</think>"}}
_CALL_SYNTAXES = (
    {  # Granite 4, Qwen3
        "open_pattern": r"\s*<tool_call>",
        "content": "json",
        "transform": {"function": "{content}"},
    },
    {  # Qwen3-Coder
        "open_pattern": r"\s*<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        "content": "xml-inline",
        # One line break on each side is markup. Any more space belongs to the value, which may be code.
        "content_args": {"tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
        "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
    },
)


class Dialect:
    def __init__(self, tokenizer: Any, template: ChatTemplate) -> None:
        self._tokenizer = tokenizer
        task = [Message("user", "task")]
        self.opening = template.render_chat(task, open_turn=True).removeprefix(template.render_chat(task))
        """Return what the template writes for the model to go on from."""
        anchor = {"start_anchor": self.opening.partition("<think>")[0] or tokenizer.eos_token}
        own = [tokenizer.response_template] if tokenizer.response_template else []
        self._prose: Json = own[0] if own else {**anchor, "fields": _PROSE}
        known = [
            {**anchor, "fields": {**_PROSE, "tool_calls": {**syntax, "close": "</tool_call>", "repeats": True}}}
            for syntax in _CALL_SYNTAXES
        ]
        try:
            history = template.render_chat(task, [_PROBE_TOOL])
            whole = template.render_chat([*task, Message("assistant", "", (_PROBE,))], [_PROBE_TOOL])
        except UserError:
            history = whole = ""
        self._probe_turn = whole.removeprefix(history)
        candidates = [*own, *known] if "probe_description" in history else []
        self._with_calls = next(filter(self._reads_probe, candidates), None)

    @property
    def calls_tools(self) -> bool:
        return self._with_calls is not None

    def call_opening(self, name: str) -> str:
        """Return an opening that forces a call of that tool, or of any tool if the name is empty."""
        before, _, after = self._probe_turn.partition(_PROBE.name)
        return before + name + re.split(r"[\w <]", after)[0] if name else before

    def parser(self, prompt_end: Sequence[int], tools: list[Json]) -> Any:
        """Make transformers' streaming parser. It takes token ids, so a spelled-out control token stays text."""
        response_template = self._with_calls if tools else self._prose
        return self._tokenizer.get_response_parser(response_template, prefix=prompt_end, tools=tools, token_ids=True)

    def _reads_probe(self, response_template: Json) -> bool:
        try:
            parsed = self._tokenizer.parse_response("", response_template, prefix=self._probe_turn)
            return [Call.from_dict(call) for call in parsed.get("tool_calls", ())] == [_PROBE]
        except (ValueError, KeyError):
            return False


@dataclass(frozen=True)
class Span:
    start: int
    token_lines: np.ndarray
    """The line, from 0, of each of the output's tokens."""


@dataclass(frozen=True)
class ChatPrompt:
    tokens: np.ndarray
    spans: dict[int, Span]
    """The spans by message. An output has none if the template changes more of it than the space at its ends."""
    marks: list[int]
    """Where the next request may part from this one: at each output, and at the model's turn."""


def served_name(backbone: BackboneConfig) -> str:
    return Path(backbone.model).name if Path(backbone.model).is_dir() else backbone.model


def refuse_past_window(prompt: ChatPrompt, window: int) -> None:
    if len(prompt.tokens) >= window:
        # Agents and their libraries look for OpenAI's words, and then shorten the history.
        raise Refusal(
            f"This model's maximum context length is {window} tokens; the prompt has {len(prompt.tokens)}",
            code="context_length_exceeded",
        )


class ChatPromptBuilder:
    def __init__(self, tokenizer: Any, tokens: TextTokenizer) -> None:
        self._tokens, self._template = tokens, ChatTemplate(tokenizer, tokens.escape)
        self.dialect = Dialect(tokenizer, self._template)

    def build(self, request: ChatRequest, outputs: Mapping[int, str]) -> ChatPrompt:
        history, forced = request.history(), request.forced_name()
        # The caller's text only counts if it is what the model will see.
        wanted = [
            i for i, message in enumerate(history) if message.content.strip() and outputs.get(i) == message.content
        ]
        opening = self.dialect.opening if forced is None else self.dialect.call_opening(self._tokens.escape(forced))
        try:
            rendered = self._template.render_chat(history, request.offered_tools(), forced is None, wanted)
        except UserError as error:
            raise Refusal(str(error)) from None
        tokens, slots = self._tokens.encode_with_slots(rendered if forced is None else rendered + opening)

        spans, marks = {}, [len(tokens) - len(self._tokens.encode_rendered(opening))]
        for index, slot in zip(wanted, slots, strict=True) if len(slots) == len(wanted) else ():
            marks.append(slot.first_token)
            if span := self.span(history[index].content, slot.text, slot.position, slot.first_token):
                spans[index] = span
        return ChatPrompt(tokens, spans, marks)

    def span(self, output: str, text: str, position: int, first_token: int) -> Span | None:
        """`text` runs from one control token to the next, and has the output's first non-space at `position`."""
        shown = self._tokens.sanitize(output)
        origin = position - (len(shown) - len(shown.lstrip()))
        if not text.startswith(shown.strip(), position):
            return None
        start = origin if origin >= 0 and text.startswith(shown.rstrip(), origin) else position
        stop = position + len(shown.lstrip() if text.startswith(shown.lstrip(), position) else shown.strip())
        starts, stops = self._tokens.encode_text(text)[1].T
        first, last = int((stops <= start).sum()), int((starts < stop).sum())
        token_lines = lines_at(output, (starts[first:last] - origin).clip(min=0))
        return Span(first_token + first, token_lines) if last > first else None
