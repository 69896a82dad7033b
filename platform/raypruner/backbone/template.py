"""Rendering messages through a backbone's chat template, whatever that template leaves out."""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from raypruner.backbone.tokens import OUTPUT_SLOT
from raypruner.logs.step import Call, Message
from raypruner.support.errors import UserError, summary

# Some templates write today's date, which would change every feature at midnight.
# transformers lets no function into a template, so a macro stands in for its clock.
_FIXED_CLOCK = (
    "{%- macro strftime_now(format) -%}{{- format"
    + "".join(f" | replace('%{code}', '{datetime(2026, 1, 1):%{code}}')" for code in "aAbBdHIjmMpSyY")
    + " -}}{%- endmacro %}"
)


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
