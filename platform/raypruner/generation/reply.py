"""From generated token ids to the deltas of an assistant message."""

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from raypruner.generation.wire import ChatRequest, Json

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class Reply:
    """A call that is malformed or cut off is handed over as text."""

    def __init__(
        self,
        request: ChatRequest,
        new_parser: Callable[[Sequence[int]], Any],
        prompt_end: Sequence[int],
        end_tokens: Collection[int],
        emit: Callable[[Json], None],
    ) -> None:
        self._request, self._new_parser, self._end_tokens, self._emit = request, new_parser, end_tokens, emit
        self._parser = new_parser(prompt_end)
        self._open_call = "".join(event["text"] for event in self._parser.initial_events if event.get("dirty"))
        self._held, self._calls = "", 0
        self._in_text = self._stopped = self._ended = False
        self.tokens: list[int] = []

    def add(self, token: int) -> bool:
        """Take a token, and return whether it ends the reply."""
        self.tokens.append(token)
        if token in self._end_tokens:
            self._ended = True
        else:
            self._take(lambda: self._parser.feed([token]), calls_count=True)
        return self._stopped or self._ended

    def finish(self) -> str:
        """Emit what is left, and return the finish reason."""
        if not self._stopped:
            # Half a command may parse, and must not be run.
            self._take(lambda: self._parser.finalize()[1], calls_count=self._ended)
        self._release(len(self._held))
        if not (self._stopped or self._ended):
            return "length"
        return "tool_calls" if self._calls else "stop"

    def _take(self, parse: Callable[[], Iterable[Json]], calls_count: bool) -> None:
        try:
            events = parse()
        except ValueError:
            events, self._parser = (
                [{"type": "region_close", "field": "tool_calls", "value": None}],
                self._new_parser([]),
            )
        for event in events:
            if self._stopped:
                break
            if event["type"] == "region_open":
                self._in_text = False
            elif event["type"] == "region_close":
                if event["field"] == "tool_calls":
                    self._close_call(event["value"] if calls_count else None)
            elif event["dirty"]:
                self._open_call += event["text"]
            elif event["field"] in _REASONING_FIELDS:
                self._emit({"reasoning_content": event["text"]})
            elif event["field"] == "content":
                # The line breaks after a thought or a call are the template's.
                self._write(event["text"] if self._in_text else event["text"].lstrip("\n"))

    def _close_call(self, value: Any) -> None:
        raw, self._open_call = self._open_call, ""
        functions = list(map(_function, value if isinstance(value, list) else [value]))
        if not all(functions):
            self._write(raw)
            return
        self._release(len(self._held))
        for function in functions if self._request.parallel_tool_calls else functions[:1]:
            call = {"index": self._calls, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
            self._emit({"tool_calls": [{**call, "function": function}]})
            self._calls += 1
        self._stopped = not self._request.parallel_tool_calls

    def _write(self, text: str) -> None:
        """Hold back what could still become a stop string."""
        self._held, self._in_text = self._held + text, self._in_text or bool(text)
        if found := [at for stop in self._request.stop if (at := self._held.find(stop)) >= 0]:
            self._held, self._stopped = self._held[: min(found)], True
        self._release(len(self._held) + 1 - max(map(len, self._request.stop), default=1))

    def _release(self, length: int) -> None:
        if length > 0:
            text, self._held = self._held[:length], self._held[length:]
            self._emit({"content": text})


def _function(call: Any) -> Json | None:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return None
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"name": function["name"], "arguments": text}
