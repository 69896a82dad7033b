"""When a tool output is replaced, and by what. The proxy, `replay` and the adapters all follow this one policy."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned
from raypruner.support.settings import Settings

Timing = Literal["next_turn", "arrival"]
# The agent first sees an output pruned one turn after it read it whole, and may take another to miss it.
_REREAD_TURNS = 3


class PolicySettings(Settings):
    timing: Timing = "next_turn"


@dataclass(frozen=True)
class Decision:
    outcome: str
    """It is `pruned`, or the reason that the output stays whole."""
    text: str | None = None


class Memory:
    """The decisions that have been made, kept in this process. The proxy keeps them in its store."""

    available = True

    def __init__(self) -> None:
        self._decisions: dict[str, Decision] = {}

    def recall(self, keys: Sequence[str]) -> dict[str, Decision]:
        return {key: self._decisions[key] for key in keys if key in self._decisions}

    def record(self, output: Output, decision: Decision) -> Decision:
        """Returns the decision that holds, which is the first that anyone made."""
        return self._decisions.setdefault(output.key, decision)


@dataclass(frozen=True)
class Policy:
    settings: PolicySettings
    reason_to_skip: Callable[[Step], str | None] = lambda step: None

    def apply(self, conversation: Conversation, memory: Memory, choose: Callable[[Step], Pruned]) -> "Rewrite":
        """Rewrite one request in place. `choose` picks the lines of each output that is due."""
        rewrite = Rewrite(self, conversation, memory)
        for output in rewrite.due():
            rewrite.settle(output, choose(output.step))
        return rewrite


class Rewrite:
    """The state of rewriting one request."""

    def __init__(self, policy: Policy, conversation: Conversation, memory: Memory, model_binds: bool = False) -> None:
        """`model_binds` says that the model binds its thinking to the history, where its name does not tell."""
        self.conversation, self.memory, self._policy = conversation, memory, policy
        self.on_arrival = policy.settings.timing == "arrival"
        self._bound = conversation.has_bound_thinking(model_binds)
        self.outcomes: dict[str, str] = {}
        self.texts: dict[str, str] = {}
        self.decided: list[Output] = []
        """These outputs were decided on in this request."""
        self.unstable: list[Output] = []
        """These outputs go whole for their first reading, and may be pruned in the next request."""

    def due(self) -> Iterator[Output]:
        """Follow the earlier decisions, and yield each output whose lines must be chosen and given to `settle`."""
        decisions = self.memory.recall([output.key for output in self.conversation.outputs])
        for output in self.conversation.outputs:
            is_due = output.turns_since > 0 or self.on_arrival
            if is_due and output.key in decisions:
                self._follow(output, decisions[output.key])
            elif output.turns_since > 1 or not self.memory.available:
                # The model has had it whole after its first appearance, or may have, so it stays whole.
                self.outcomes[output.key] = "unseen" if self.memory.available else "store_error"
            elif (reason := self._reason_to_skip(output)) and is_due:
                self._decide(output, Decision(reason))
            elif is_due:
                yield output
            else:
                self.outcomes[output.key] = reason or "first_read"
                self.unstable += [] if reason else [output]

    def settle(self, output: Output, pruned: Pruned) -> None:
        is_whole = pruned.text == output.step.output
        self._decide(output, Decision(pruned.skipped or "kept") if is_whole else Decision("pruned", pruned.text))

    def pruned(self, among: Sequence[Output] | None = None) -> list[Output]:
        return [one for one in (self.conversation.outputs if among is None else among) if one.key in self.texts]

    def keep_cache_warm(self, may_add_marks: bool = True, sent: Conversation | None = None) -> tuple[bool, bool]:
        """Place the cache breakpoints, in `sent` if a copy is sent. Returns whether any moved, and any were added."""
        if self.on_arrival or self._bound:
            return False, False
        sent, indices = sent or self.conversation, {output.index for output in self.unstable}
        return sent.keep_cache_warm(next((one for one in sent.outputs if one.index in indices), None), may_add_marks)

    def summary(self) -> str:
        return ", ".join(f"{name}={count}" for name, count in sorted(Counter(self.outcomes.values()).items()))

    def _reason_to_skip(self, output: Output) -> str | None:
        if reason := self._policy.reason_to_skip(output.step):
            return reason
        if self._bound and (output.turns_since or not self.on_arrival):
            return "bound_thinking"
        recent = (one for one in self.pruned() if 0 < one.turns_since - output.turns_since <= _REREAD_TURNS)
        return "reread" if any(one.step.call == output.step.call for one in recent) else None

    def _decide(self, output: Output, proposal: Decision) -> None:
        decision = self.memory.record(output, proposal)
        if decision is proposal or not self.memory.available:
            self.decided.append(output)
        self._follow(output, decision)

    def _follow(self, output: Output, decision: Decision) -> None:
        self.outcomes[output.key] = decision.outcome
        if decision.text is not None:
            output.text.write(decision.text)
            self.texts[output.key] = decision.text
