"""Rendering messages through a backbone's chat template, and tokenizing so that only it can write control tokens."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer

from raypruner.logs.step import Call, Message
from raypruner.support.errors import UserError, summary

# Unicode noncharacters: reserved for a program's own use, and left alone by templates.
_BREAK = "\ufdd0"
OUTPUT_SLOT = "\ufdd1"
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE = re.compile("[\ud800-\udfff\ufdd0\ufdd1]")
_MARKUP = re.compile(r"<.+>|\[.+\]")
# Some templates write today's date, which would change every feature at midnight.
# transformers lets no function into a template, so a macro stands in for its clock.
_FIXED_CLOCK = (
    "{%- macro strftime_now(format) -%}{{- format"
    + "".join(f" | replace('%{code}', '{datetime(2026, 1, 1):%{code}}')" for code in "aAbBdHIjmMpSyY")
    + " -}}{%- endmacro %}"
)


@dataclass(frozen=True)
class Slot:
    """A place in a rendered prompt."""

    text: str
    """The text from the control token before it to the one after it."""
    position: int
    """The index of the place in `text`."""
    first_token: int
    """The index in the prompt of the first token of `text`."""


class TextTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        # Some control tokens, such as Granite's <tool_response>, are not flagged as special.
        self._control = {
            token.content: token_id
            for token_id, token in self._plain.get_added_tokens_decoder().items()
            if token.special or _MARKUP.fullmatch(token.content)
        }
        self._plain.add_special_tokens([AddedToken(text, special=True, normalized=False) for text in self._control])
        self._plain.encode_special_tokens = True
        self._plain.post_processor = None  # some trim spaces from offsets
        self._plain.no_truncation()
        self._plain.no_padding()
        longest_first = sorted(self._control, key=len, reverse=True)
        self._any_control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        # The steps of a run repeat its messages, and text between control tokens tokenizes on its own.
        self._piece_ids = lru_cache(maxsize=2048)(self._encode_piece)

    def escape(self, text: str) -> str:
        """Break up control tokens in users' text before it goes through the template."""
        return self._any_control.sub(lambda match: _BREAK.join(match[0]), self.sanitize(text))

    def sanitize(self, text: str) -> str:
        """Replace the characters that a prompt cannot hold, one for one."""
        return text if text.isascii() else _UNSAFE.sub("\ufffd", text)

    def split_at_slot(self, rendered: str) -> tuple[str, str, str]:
        """Return the prompt up to the last control token before the output, and the plain text on both sides of it."""
        before, _, after = rendered.partition(OUTPUT_SLOT)
        lead = self._any_control.split(before)[-1]
        return before[: len(before) - len(lead)], lead.replace(_BREAK, ""), self._any_control.split(after)[0]

    def encode_rendered(self, rendered: str) -> np.ndarray:
        return np.concatenate([self._piece_ids(piece) for piece in self._any_control.split(rendered)])

    def encode_with_slots(self, rendered: str) -> tuple[np.ndarray, list[Slot]]:
        """Return the ids of the prompt without its slots, and where each of those was."""
        parts, slots, length = [], [], 0
        for piece in self._any_control.split(rendered):
            if OUTPUT_SLOT in piece:
                stretches = piece.replace(_BREAK, "").split(OUTPUT_SLOT)
                text = "".join(stretches)
                slots += [Slot(text, position, length) for position in accumulate(map(len, stretches[:-1]))]
            parts.append(self._piece_ids(piece.replace(OUTPUT_SLOT, "")))
            length += len(parts[-1])
        return np.concatenate(parts), slots

    def encode_text(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return token ids, and the characters [start, stop) of each, with nothing read as a control token."""
        encoding = self._plain.encode_batch([_SURROGATE.sub("\ufffd", text)], add_special_tokens=False)[0]
        return np.array(encoding.ids, np.int32), np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def count(self, text: str) -> int:
        return len(self._ids(_SURROGATE.sub("\ufffd", text)))

    def _encode_piece(self, piece: str) -> np.ndarray:
        ids = [self._control[piece]] if piece in self._control else self._ids(piece.replace(_BREAK, ""))
        return np.array(ids, np.int32)

    def _ids(self, text: str) -> list[int]:
        # The batch call releases the GIL, and its fast form skips offsets.
        return self._plain.encode_batch_fast([text], add_special_tokens=False)[0].ids


class ChatTemplate:
    def __init__(self, tokenizer: Any, escape: Callable[[str], str]) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"backbone.model: {tokenizer.name_or_path} has no chat template; use an instruct model")
        self._tokenizer, self._escape = tokenizer, escape
        self._source = _FIXED_CLOCK + tokenizer.get_chat_template()
        probe = [Message("user", "task"), Message("assistant", "", (Call("probe_name", {"key": "probe_value"}),))]
        # Prefer the template's own tool syntax; else write calls as text, and outputs as user turns.
        for self._native_calls, self._tool_role in ((True, "tool"), (False, "tool"), (False, "user")):
            try:
                rendered = self.render(probe)
            except UserError:
                continue
            if "probe_name" in rendered and "probe_value" in rendered:
                return
        raise UserError(f"backbone.model: the chat template of {tokenizer.name_or_path} cannot show a tool call")

    def render(self, messages: Sequence[Message]) -> str:
        """Render the messages and a last tool message that holds OUTPUT_SLOT, so no template can trim the output."""
        chat = [*map(self._chat_message, messages), {"role": self._tool_role, "content": OUTPUT_SLOT}]
        rendered = self._apply(chat)
        if rendered.count(OUTPUT_SLOT) != 1:
            raise UserError("the backbone's chat template does not show the tool output exactly once")
        return rendered

    def render_chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] = (),
        open_turn: bool = False,
        slotted: Collection[int] = (),
    ) -> str:
        """Render a prompt to generate from. Each `slotted` message has OUTPUT_SLOT before its first non-space."""
        chat = list(map(self._chat_message, messages))
        for index in slotted:
            text = chat[index]["content"]
            chat[index]["content"] = text[: len(text) - len(text.lstrip())] + OUTPUT_SLOT + text.lstrip()
        return self._apply(chat, tools=self._escape_all(list(tools)) or None, add_generation_prompt=open_turn)

    def _apply(self, chat: list[dict[str, Any]], **options: Any) -> str:
        try:
            return self._tokenizer.apply_chat_template(chat, chat_template=self._source, tokenize=False, **options)
        except (TemplateError, TypeError) as error:
            raise UserError(f"the backbone's chat template refuses this history: {summary(error)}") from None

    def _chat_message(self, message: Message) -> dict[str, Any]:
        role = self._tool_role if message.role == "tool" else message.role
        calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
        if calls and self._native_calls:
            tool_calls = [{"type": "function", "function": self._escape_all(call)} for call in calls]
            return {"role": role, "content": self._escape(message.content), "tool_calls": tool_calls}
        parts = [message.content, *(json.dumps(call, ensure_ascii=False) for call in calls)]
        return {"role": role, "content": self._escape("\n".join(filter(None, parts)))}

    def _escape_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escape(key): self._escape_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._escape_all(item) for item in value]
        return self._escape(value) if isinstance(value, str) else value
