"""From a chat request to token ids, and where its tool outputs lie among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypruner.backbone.tokens import ChatTemplate, TextTokenizer
from raypruner.generation.dialect import Dialect
from raypruner.generation.request import ChatRequest
from raypruner.generation.wire import Refusal
from raypruner.support.errors import UserError
from raypruner.text.lines import lines_at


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
