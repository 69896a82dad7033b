"""A request to a chat API, seen as the tool outputs that it holds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from raypruner.apis.texts import Text, texts_at
from raypruner.logs.chat import to_messages
from raypruner.logs.run import Run
from raypruner.logs.step import Message, Step
from raypruner.logs.text_calls import with_text_calls
from raypruner.support.digest import digest

# Where a model writes its calls as text, an output comes back as a user message. A person's must never be pruned.
_HARNESS_WRAPPER = re.compile(r'\s*(?:<returncode>|\{\s*"returncode"|OBSERVATION:|EXECUTION RESULT of )')


def run_key(messages: Sequence[Message]) -> str:
    """Equal for the requests of one run. It leaves out the system prompt, which agents change on the way."""
    opening = takewhile(lambda message: message.role != "assistant", messages)
    return digest(*(message.content for message in opening if message.role == "user"))


@dataclass(frozen=True)
class Output:
    key: str
    """The same in every request that holds it."""
    step: Step
    text: Text
    index: int
    """Among the conversation's messages."""
    place: tuple[int | str, ...]
    turns_since: int
    """How often the model has answered since: 0 at its first appearance, and in a retry of that request."""


class Conversation:
    def __init__(self, body: dict[str, Any]) -> None:
        """Writing to an output's text changes `body`."""
        items = body.get("messages") or body.get("input")
        self.body, self.items = body, items if isinstance(items, list) else []
        self.model = str(body.get("model") or "")
        self.messages = self.messages_now()
        self.run = run_key(self.messages)
        self.turn_starts = [
            index
            for index, message in enumerate(self.messages)
            if message.role == "assistant" and (not index or self.messages[index - 1].role != "assistant")
        ]
        self.outputs = list(self._outputs())

    def messages_now(self) -> tuple[Message, ...]:
        system = self.body.get("system") or self.body.get("instructions")
        return tuple(with_text_calls(to_messages(self.items, system)))

    def step_now(self, output: Output) -> Step:
        """With the history as the model gets it."""
        return replace(output.step, history=self.messages_now()[: len(output.step.history)])

    def _is_user_text(self, place: tuple[int | str, ...]) -> bool:
        return len(place) == 2 and self.items[int(place[0])].get("role") == "user"

    def _outputs(self) -> Iterator[Output]:
        seen: Counter[str] = Counter()
        turns_before = 0
        for index, step in Run(self.messages).steps():
            while turns_before < len(self.turn_starts) and self.turn_starts[turns_before] < index:
                turns_before += 1
            place, turns_since = self.messages[index].place, len(self.turn_starts) - turns_before
            if not place or (self._is_user_text(place) and not _HARNESS_WRAPPER.match(step.output)):
                continue
            for text in texts_at(self.items, place):
                output = text.read()
                # Some models number their calls from 0 in every turn, so a repeat can be equal in all else.
                seen[content := digest(self.run, step.call.id, step.call.name, step.call.argument_text(), output)] += 1
                key = digest(content, seen[content])
                yield Output(key, replace(step, output=output), text, index, place, turns_since)
