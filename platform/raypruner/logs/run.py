"""A whole run of an agent, whatever format it was logged in."""

from collections.abc import Iterator
from dataclasses import dataclass

from raypruner.logs.envelopes import inner_steps
from raypruner.logs.step import Call, Message, Step


@dataclass(frozen=True)
class Run:
    messages: tuple[Message, ...]
    id: str = ""
    instance_id: str | None = None
    repo: str | None = None
    origin: str = "request"
    inherited: int = 0
    """This many of the first messages were copied from another run, and their steps belong to that run."""

    def steps(self) -> Iterator[tuple[int, Step]]:
        """Yield (index among the messages, step) for each tool output that answers a call."""
        # Ids need only be unique within a turn, so a later call replaces an earlier one.
        by_id: dict[str | None, tuple[int, Call]] = {}
        unanswered: list[tuple[int, Call]] = []
        replies = self._replies()
        for index, message in enumerate(self.messages):
            if message.calls:
                unanswered = [(index, call) for call in message.calls]
                by_id.update({call.id: (index, call) for call in message.calls if call.id})
            elif message.role == "tool":
                in_turn = next((pair for pair in unanswered if message.call_id and pair[1].id == message.call_id), None)
                by_order = next((pair for pair in unanswered if not (message.call_id and pair[1].id)), None)
                if found := in_turn or by_id.get(message.call_id) or by_order:
                    turn, call = found
                    unanswered = [pair for pair in unanswered if pair[1] is not call]
                    history, thought = self.messages[:turn], self.messages[turn].content
                    origin = f"{self.origin}: message {index}"
                    if index >= self.inherited:
                        yield index, Step(history, thought, call, message.content, origin, replies[index])

    def outputs(self) -> Iterator[tuple[int, Step]]:
        """Yield the steps with their envelopes opened, as a pruner sees them. One message may give several."""
        for index, step in self.steps():
            yield from ((index, inner) for inner in inner_steps(step, self.messages[index].texts()))

    def _replies(self) -> list[Message | None]:
        """Find, for each message, the first assistant message from there on."""
        replies: list[Message | None] = [None]
        for message in reversed(self.messages):
            replies.append(message if message.role == "assistant" else replies[-1])
        return replies[:0:-1]
