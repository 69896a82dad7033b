"""A request to a chat API, seen as the tool outputs that it holds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from raypruner.apis.anthropic_messages import binds_thinking, clears_outputs
from raypruner.apis.base import Body, CacheEdit, Place
from raypruner.apis.routes import Route, api_of
from raypruner.logs.chat import mapping, objects, text_fields
from raypruner.logs.envelopes import Span, cut_at, spans_of
from raypruner.logs.harness import OUTPUT_WRAPPER, WRAPPER_ALONE
from raypruner.logs.run import Run
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.text_calls import with_text_calls
from raypruner.support.digest import digest

# Claude Code's, opencode's and Codex's.
_RUN_HEADERS = ("x-claude-code-session-id", "x-opencode-session-id", "session-id", "session_id", "x-session-id")
_SESSION_IN_USER_ID = re.compile(r'(?:"session_id": ?"|_session_)([\w-]+)')
_RUN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)

Field = tuple[Any, Any]
"""A container, and the key of a string in it."""


def run_key(messages: Sequence[Message]) -> str:
    """The key is equal for the requests of one run. It leaves out the system prompt, which agents change."""
    opening = takewhile(lambda message: message.role != "assistant", messages)
    return digest(*(message.content for message in opening if message.role == "user"))


@dataclass(slots=True)
class Text:
    """The place of an output in a request. Writing to it keeps every other character."""

    field: Field
    pieces: list[str]
    """The field's string, cut at both ends of each output in it. Those outputs share the list."""
    number: int
    span: Span

    def write(self, text: str) -> None:
        self.pieces[self.number] = self.span.encode(text)
        self.field[0][self.field[1]] = "".join(self.pieces)


@dataclass(frozen=True)
class Output:
    key: str
    """The key is the same in every request that holds the output."""
    step: Step
    text: Text
    index: int
    """The output's index among the conversation's messages."""
    place: Place
    turns_since: int
    """The model has answered this often since: 0 at its first appearance, and in a retry of that request."""


class Conversation:
    def __init__(self, body: Body, route: Route | None = None) -> None:
        """Writing to an output's text changes `body`."""
        self._body, self.api = body, route.api if route else api_of(body)
        self._request = request = self.api.unpack(body)
        self.items: list[Any] = items if isinstance(items := request.get(self.api.history_field), list) else []
        self.model = (route and route.model) or str(request.get("model") or "")
        self.messages = messages = self.messages_now()
        self.run = run_key(messages)
        turns = [index for index, message in enumerate(messages) if message.role == "assistant"]
        self.turn_starts = [index for index in turns if not index or messages[index - 1].role != "assistant"]
        self.outputs = list(self._outputs())

    @staticmethod
    def from_messages(messages: Sequence[Message], model: str = "") -> "Conversation":
        """Build the conversation of a logged run, which has no raw request."""
        return _LoggedConversation(messages, model)

    @staticmethod
    def requests_in(messages: Sequence[Message], model: str = "") -> Iterator["Conversation"]:
        """Yield `from_messages` of the history before each of the model's turns. The run is parsed only once."""
        whole = _LoggedConversation(messages, model)
        return (whole.before_turn(turn) for turn, start in enumerate(whole.turn_starts) if start)

    @property
    def body(self) -> Body:
        """The body to send holds all that was written."""
        self.api.pack(self._body, self._request)
        return self._body

    @property
    def server_clears_outputs(self) -> bool:
        return clears_outputs(self._request)

    @property
    def server_keeps_history(self) -> bool:
        """The request refers to earlier turns that the provider has stored, and does not hold them."""
        return bool(self._request.get("previous_response_id") or self._request.get("conversation"))

    def agent_run_id(self, headers: Mapping[str, str]) -> str | None:
        """Return the agent's own name for its run, which subagents and compactions share. Headers are lower case."""
        in_body = _SESSION_IN_USER_ID.findall(str(mapping(self._request.get("metadata")).get("user_id")))
        return next(filter(_RUN_ID.fullmatch, [*(headers.get(name, "") for name in _RUN_HEADERS), *in_body]), None)

    def messages_now(self) -> tuple[Message, ...]:
        """Return the messages with all that was written to the outputs."""
        return tuple(with_text_calls(self.api.messages(self._request, self.items)))

    def step_now(self, output: Output) -> Step:
        """Return the output's step with the history as the model gets it."""
        return replace(output.step, history=self.messages_now()[: len(output.step.history)])

    def is_append_only(self, model_binds: bool = False) -> bool:
        """Tell whether an output must stay as the model first read it. `model_binds` overrides the model's name."""
        return model_binds or binds_thinking(self._request, self.model)

    def has_bound_thinking(self, model_binds: bool = False) -> bool:
        """Tell whether the history already holds thinking that a change would break."""
        return self.is_append_only(model_binds) and any(map(self.api.has_thinking, objects(self.items)))

    def keep_cache_warm(self, first_unstable: Output | None, may_add_marks: bool) -> CacheEdit:
        """Place the breakpoints so that the next request can read the cache. Call it after the last write."""
        settled = [output.place for output in self.outputs if may_add_marks and output.turns_since]
        unstable = first_unstable.place if first_unstable else None
        return self.api.mark_cache(self._request, self.model, unstable, settled) if self.items else CacheEdit()

    def _fields(self, index: int) -> list[Field]:
        if not (place := self.messages[index].place):
            return []
        holder: Any = self.items
        for key in place[:-1]:
            holder = holder[key]
        content = holder.get(place[-1])
        return [(holder, place[-1])] if isinstance(content, str) else text_fields(content)

    def _outputs(self) -> Iterator[Output]:
        seen: Counter[str] = Counter()
        turns_before, has_harness = 0, False
        for index, step in Run(self.messages).steps():
            while turns_before < len(self.turn_starts) and self.turn_starts[turns_before] < index:
                turns_before += 1
            message, call = self.messages[index], step.call
            if message.sent_as_user:  # a person's words must never be pruned
                wrapper = message.place and OUTPUT_WRAPPER.match(step.output)
                is_output, has_harness = wrapper and (has_harness or not wrapper["plain_word"]), bool(wrapper)
                if not is_output:
                    continue
            for text in _texts_in(call, self._fields(index), message.sent_as_user):
                output, turns_since = text.span.output, len(self.turn_starts) - turns_before
                # Some models number their calls from 0 in every turn, so a repeat can be equal in all else.
                seen[content := digest(self.run, call.id, call.name, call.argument_text(), output)] += 1
                yield Output(
                    digest(content, seen[content]), text.span.step_of(step), text, index, message.place, turns_since
                )


def _texts_in(call: Call, fields: list[Field], sent_as_user: bool) -> Iterator[Text]:
    texts, previous = [holder[key] for holder, key in fields], ""
    for field, text, spans in zip(fields, texts, spans_of(call, texts), strict=True):
        # OpenHands gives the wrapper a block of its own. Any other block without a wrapper may be a person's.
        if not sent_as_user or OUTPUT_WRAPPER.match(text) or WRAPPER_ALONE.fullmatch(previous):
            pieces = cut_at(text, spans)
            yield from (Text(field, pieces, 2 * number + 1, span) for number, span in enumerate(spans))
        previous = text


class _LoggedConversation(Conversation):
    def __init__(self, messages: Sequence[Message], model: str) -> None:
        self._logged = tuple(messages)
        self._texts: dict[int, list[str]] = {}
        self._rewritten: dict[int, Message] = {}  # the requests of a run share it, as they mostly write the same
        super().__init__({"model": model})

    def messages_now(self) -> tuple[Message, ...]:
        messages = list(self._logged)
        for index, texts in self._texts.items():
            if (content := "\n".join(texts)) != messages[index].content:
                if index not in self._rewritten or self._rewritten[index].content != content:
                    self._rewritten[index] = replace(messages[index], content=content, blocks=tuple(texts))
                messages[index] = self._rewritten[index]
        return tuple(messages)

    def before_turn(self, turn: int) -> "Conversation":
        """Return the request that the model answered in that turn, with texts of its own."""
        request, start = copy(self), self.turn_starts[turn]
        request.messages = request._logged = self._logged[:start]
        request.turn_starts, request.outputs = self.turn_starts[:turn], []
        request._texts = {index: list(texts) for index, texts in self._texts.items() if index < start}
        pieces: list[str] = []
        for output in takewhile(lambda output: output.index < start, self.outputs):
            old, since = output.text, output.turns_since - (len(self.turn_starts) - turn)
            pieces = list(old.pieces) if old.number == 1 else pieces
            text = Text((request._texts[output.index], old.field[1]), pieces, old.number, old.span)
            step = output.step if since else replace(output.step, reply=None)
            request.outputs.append(Output(output.key, step, text, output.index, output.place, since))
        return request

    def _fields(self, index: int) -> list[Field]:
        texts = self._texts[index] = list(self._logged[index].texts())
        return [(texts, number) for number in range(len(texts))]
