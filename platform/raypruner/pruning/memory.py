"""Decisions, and the names by which a later request finds them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raypruner.apis.conversation import Conversation, Output
from raypruner.support.digest import digest

FIRST_READ = "first_read"
STORE_FAILURES = ("store_full", "store_error")


class Edit(NamedTuple):
    """An edit puts `text` in place of the characters from `start` to `stop` of an output."""

    start: int
    stop: int
    text: str
    source: str | None = None
    """Where the characters repeat an earlier text, this is that text's name."""


@dataclass(frozen=True)
class Decision:
    """A decision holds markers but none of the output's own lines, so it is small enough to keep for good."""

    outcome: str
    """It is `pruned`, or the reason that the output stays whole."""
    edits: tuple[Edit, ...] = ()
    saved: bool = False
    """The note names a file that must hold the original."""
    after_reading: float = 0
    """If the model had read the output whole, this is the time of the decision."""
    rewound: bool = False
    """The decision was made against a reply that the agent has since taken back."""

    def apply(self, original: str) -> str:
        parts, done = [], 0
        for edit in self.edits:
            parts += [original[done : edit.start], edit.text]
            done = edit.stop
        return "".join([*parts, original[done:]])


class Names(NamedTuple):
    """The names of one output, from the one that tells runs apart best to the one that survives most changes.

    Agents compact their opening, clear old arguments and rewind, and two runs may share a task and call ids.
    """

    history_and_reply: str
    history: str
    content_and_reply: str
    content: str
    """It stands for the call's id and the output's text."""


def names_in(conversation: Conversation, outputs: Sequence[Output]) -> Iterator[Names]:
    """Yield the names of these outputs. They leave out the system prompt, which agents change during a run."""
    messages, history, hashed = conversation.messages, hashlib.sha256(), 0
    seen: Counter[str] = Counter()
    for output in outputs:
        step, new = output.step, messages[hashed : output.index]
        history.update("".join([one.digest for one in new if one.role != "system"]).encode())
        exact, content = digest(history.hexdigest(), output.key), digest(step.call.id, step.output)
        hashed, reply = output.index, step.reply.digest[:16] if step.reply else ""
        seen[content] += 1
        yield Names(f"{exact}-{reply}", exact, f"{content}-{reply}", f"{content}.{seen[content]}")


class Memory:
    """This memory keeps decisions in the process. The proxy's keeps them in its store."""

    available = True

    def __init__(self) -> None:
        self._decisions: dict[str, Decision] = {}

    def get(self, names: Sequence[str]) -> Mapping[str, Decision]:
        return self._decisions

    def add(self, name: str, decision: Decision, output: Output) -> Decision:
        """Return the decision that holds, which is the first that anyone made."""
        return self._decisions.setdefault(name, decision)

    def put(self, decisions: Mapping[str, Decision]) -> None:
        self._decisions.update(decisions)

    def of_format_1(self, outputs: Sequence[Output]) -> Mapping[str, Decision]:
        """Return the decisions that a store of format 1 holds on these outputs, by `Output.key`."""
        return {}
