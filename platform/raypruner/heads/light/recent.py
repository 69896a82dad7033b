"""What the person and the agent did before a step, sorted by kind, newest first."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from raypruner.heads.light.texts import Text, call_text, ends_of, text_of
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.task import requests_of, task_statement

_EDIT = re.compile(
    r"(?i:^(?:edit|multiedit|write|write_file|edit_file|replace|patch|apply_patch|create|str_replace|insert) )"
    r"|\*\*\* Begin Patch|\bsed -i|\bcat (?:>|<<)|^\S+ (?:str_replace_editor )?(?:str_replace|create|insert|edit) "
)
_SEARCH = re.compile(
    r"\b(?:e?grep|rg|search_file|search_dir)(?: +-[-\w=]+(?: \d+)?){0,12} +"
    r"""(?:"([^"]{1,400})"|'([^']{1,400})'|([^\s|;]{1,200}))"""
)
_BRIEFING_CALL = re.compile(r"(?i)(?:agent|task|exitplanmode) |read\w* \S+\.md\b")
_TICKED = re.compile(r"`([^`\n]{1,200})`")
# These bound the time for a step, however long its run.
_MESSAGES, _CALLS, _EDITS, _OUTPUTS, _REMARKS, _REQUESTS, _BRIEFS = 240, 30, 12, 14, 10, 4, 3
_CALL_CHARS, _SHORTEST_BRIEF = 3000, 700


class Event(NamedTuple):
    turns_ago: int
    text: Text
    call: Text = Text("")
    """The call that an output answers."""
    is_search: bool = False


class Recent:
    def __init__(self, step: Step) -> None:
        self.call = text_of(call_text(step.call))
        self.pattern = search_pattern(step.call)
        self.thought = f"{step.thought}\n{step.call.arguments.get('description', '')}".strip()
        self.task = task_statement(step)
        self.requests = list(islice(requests_of(step.history), _REQUESTS)) or [self.task]
        self.remarks: list[Event] = []
        self.calls: list[Event] = []
        """The calls that are no edits."""
        self.searches: list[Event] = []
        self.edits: list[Event] = []
        self.outputs: list[Event] = []
        self.briefs: list[Text] = []
        """Reports of subagents, plans and other documents, which say what to look for."""
        self.turns_since_user = 0
        self._read(step.history[-_MESSAGES:])

    def _read(self, messages: Sequence[Message]) -> None:
        calls, turns, met_user = {call.id: call for message in messages for call in message.calls}, 0, False
        for message in reversed(messages):
            if message.role == "assistant":
                turns += 1
                self.turns_since_user += not met_user
                self._add_turn(turns, message)
            elif message.role == "tool":
                self._add_output(turns + 1, message.content, calls.get(message.call_id, Call("", {})))
            elif message.role == "user":
                met_user = True
                is_request = message.content[:200].strip() in self.requests[0]
                self._add_brief("" if is_request else message.content)

    def _add_turn(self, turns_ago: int, message: Message) -> None:
        if len(self.remarks) < _REMARKS and message.content.strip():
            self.remarks.append(Event(turns_ago, text_of(message.content)))
        for call in reversed(message.calls):
            if len(self.edits) == _EDITS and len(self.calls) == _CALLS:
                return
            text = call_text(call)
            if is_edit(text):
                self.edits += [Event(turns_ago, text_of(text))] if len(self.edits) < _EDITS else []
            elif len(self.calls) < _CALLS:
                self.calls.append(Event(turns_ago, text_of(text[:_CALL_CHARS])))
                if pattern := search_pattern(call):
                    self.searches.append(Event(turns_ago, text_of(pattern)))

    def _add_output(self, turns_ago: int, output: str, call: Call) -> None:
        text = call_text(call)[:_CALL_CHARS]
        if len(self.outputs) < _OUTPUTS:
            self.outputs.append(Event(turns_ago, text_of(output), text_of(text), bool(search_pattern(call))))
        if _BRIEFING_CALL.match(text):
            self._add_brief(output)

    def _add_brief(self, text: str) -> None:
        if len(self.briefs) < _BRIEFS and len(text) > _SHORTEST_BRIEF:
            self.briefs.append(text_of(text))

    @property
    def last_remark(self) -> str:
        return self.remarks[0].text.text if self.remarks else ""

    def sources(self) -> dict[str, list[Text]]:
        """Name the texts that an output's words are looked for in."""
        ticked = _TICKED.findall("\n".join(map(ends_of, (self.requests[0], self.thought, self.last_remark))))
        return {
            "request": [text_of(self.requests[0])],
            "earlier_requests": [text_of(text) for text in (*self.requests[1:], self.task)],
            "thought": [text_of(self.thought)],
            "call": [self.call],
            "pattern": [text_of(self.pattern)],
            "last_remark": texts_of(self.remarks[:1]),
            "earlier_remarks": texts_of(self.remarks[1:4]),
            "last_search": texts_of(self.searches[:1]),
            "earlier_searches": texts_of(self.searches[1:6]),
            "last_calls": texts_of(self.calls[:4]),
            "last_edits": texts_of(self.edits[:2]),
            "earlier_edits": texts_of(self.edits[2:]),
            "last_outputs": [event.text for event in self.outputs if event.turns_ago == 1],
            "earlier_outputs": [event.text for event in self.outputs if 1 < event.turns_ago <= 4],
            "briefs": self.briefs,
            "ticked": [text_of(" ".join(ticked))],
        }


def reply_sources(reply: Message | None) -> dict[str, list[Text]]:
    calls = "\n".join(map(call_text, reply.calls)) if reply else ""
    return {"reply": [text_of(reply.content if reply else "")], "reply_calls": [text_of(calls)]}


def texts_of(events: Sequence[Event]) -> list[Text]:
    return [event.text for event in events]


def recency(events: Sequence[Event], matches: Callable[[Text], object] = bool) -> float:
    """Return nearly 1 if the last turn had such an event, less the longer ago it was, and 0 if there was none."""
    return next((1 / (1 + event.turns_ago / 4) for event in events if matches(event.text)), 0.0)


def is_edit(text_of_call: str) -> bool:
    return bool(_EDIT.search(text_of_call[:400]))


def search_pattern(call: Call) -> str:
    pattern = call.arguments.get("pattern")
    if isinstance(pattern, str):
        return pattern[:_CALL_CHARS]
    return " ".join(map("".join, _SEARCH.findall(call_text(call)[:_CALL_CHARS])))
