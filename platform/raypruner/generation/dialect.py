"""How a backbone writes its turn, found by parsing what its own chat template renders."""

import re
from collections.abc import Sequence
from typing import Any

from raypruner.backbone.tokens import ChatTemplate
from raypruner.generation.wire import Json
from raypruner.logs.step import Call, Message
from raypruner.support.errors import UserError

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
