"""When a tool output is replaced, and by what. The proxy, `replay` and the adapters all follow this one policy."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeVar

from pydantic import Field

from raypruner.apis.conversation import Conversation, Output
from raypruner.logs.quotes import quoted_lines
from raypruner.logs.step import Step
from raypruner.pruning.editing import Editor
from raypruner.pruning.gain import Gain, GainSettings
from raypruner.pruning.guards import GuardConfig, protected
from raypruner.pruning.memory import FIRST_READ, STORE_FAILURES, Decision, Memory, names_in
from raypruner.pruning.notes import has_markers
from raypruner.pruning.originals import Originals
from raypruner.pruning.pruner import Pruned
from raypruner.pruning.rereads import Asked, asked_for
from raypruner.pruning.shown import SHORTEST_REPEAT, Earlier, written_texts
from raypruner.support.digest import digest
from raypruner.support.settings import Settings

logger = logging.getLogger(__name__)
Result = TypeVar("Result")
Fallback = TypeVar("Fallback")
Timing = Literal["auto", "arrival", "next_turn"]
# Most outputs are this short. They need no stored decision to stay whole.
_TINY_CHARS = 300
_SHORT = Decision("short")


class PolicySettings(Settings):
    timing: Timing = "auto"
    """`auto` prunes on arrival, and a turn later where the head was too slow and the history may change."""
    max_wait_s: float = Field(default=1, gt=0)
    repeats: bool = True
    gain: GainSettings = GainSettings()


@dataclass(frozen=True)
class Policy:
    settings: PolicySettings
    reason_to_skip: Callable[[Step], str | None] = lambda step: None
    guards: GuardConfig = field(default_factory=GuardConfig)
    originals: Originals | None = None
    """They are given where the agent's tools can read this machine's files."""
    catches_up: bool = False
    """Old outputs that have no decision are pruned too, at the price of one miss of the provider's cache."""
    only_follows: bool = False
    """Earlier decisions hold, and nothing new is pruned."""

    def apply(self, conversation: Conversation, memory: Memory, choose: Callable[[Step], Pruned]) -> "Rewrite":
        """Rewrite one request in place. `choose` picks the lines of each output that is due."""
        rewrite = Rewrite(self, conversation, memory)
        for output in rewrite.due():
            rewrite.settle(output, choose(rewrite.step_of(output)))
        return rewrite


class Rewrite:
    """The state of rewriting one request."""

    def __init__(self, policy: Policy, conversation: Conversation, memory: Memory, model_binds: bool = False) -> None:
        """`model_binds` says that the model binds its thinking to the history, where its name does not tell."""
        self.conversation, self.memory, self._policy = conversation, memory, policy
        self.on_arrival = policy.settings.timing != "next_turn"
        self._bound = conversation.has_bound_thinking(model_binds)
        self._may_defer = policy.settings.timing == "auto" and not conversation.is_append_only(model_binds)
        tiny = min(_TINY_CHARS, policy.guards.min_chars)
        named = [one for one in conversation.outputs if len(one.step.output) >= tiny]
        self._names = {one.key: names for one, names in zip(named, names_in(conversation, named), strict=True)}
        self._start = digest("start", conversation.run)
        self._known: Mapping[str, Decision] = {}
        self._asked: dict[str, Asked] = {}
        self._caught_up: set[str] = set()
        self.decisions: dict[str, Decision] = {}
        """Each output's decision, by `Output.key`."""
        self.decided: list[Output] = []
        """These outputs were decided on in this request."""
        self.unstable: list[Output] = []
        """These outputs go whole for their first reading, and may be pruned in the next request."""

    @property
    def outcomes(self) -> dict[str, str]:
        return {key: decision.outcome for key, decision in self.decisions.items()}

    def due(self) -> Iterator[Output]:
        """Follow the earlier decisions, and yield each output whose lines must be chosen and given to `settle`."""
        outputs = [output for output in self.conversation.outputs if output.key in self._names]
        if not self.conversation.turn_starts:
            self.memory.put({self._start: Decision("started", after_reading=time.time())})
        if outputs:
            self._known = self.memory.get([self._start, *(name for names in self._names.values() for name in names)])
        recalled = {output.key: self._recall(output) for output in outputs}
        old = self.memory.of_format_1([one for one in outputs if one.turns_since and not recalled[one.key]])
        for output in self.conversation.outputs:
            decision = recalled.get(output.key) or old.get(output.key)
            if output.key not in self._names:
                self.decisions[output.key] = _SHORT
                self.decided += [] if output.turns_since else [output]
            elif decision and decision.outcome != FIRST_READ:
                self._follow(output, decision)
            elif not self.memory.available:
                # The model may have had it whole, so it stays whole.
                self.decisions[output.key] = Decision("store_error")
                self.decided += [] if output.turns_since else [output]
            elif output.turns_since > bool(decision) and not (self._policy.catches_up and not self._bound):
                self.decisions[output.key] = Decision("unseen")
            elif reason := _or_else("error", self._reason_to_skip, output):
                unscored = _or_else(_SHORT, self._mark_repeats, output) if reason == "short" else Decision(reason)
                self._decide(output, unscored)
            elif not output.turns_since and (decision or not self.on_arrival):
                self._decide(output, Decision(FIRST_READ))
            else:
                if output.turns_since and not decision:
                    self._caught_up.add(output.key)
                yield output

    def step_of(self, output: Output) -> Step:
        """Return the step to score. It has the agent's reply only if that reply has read the output whole."""
        return replace(output.step, reply=None) if output.key in self._caught_up else output.step

    def settle(self, output: Output, pruned: Pruned) -> None:
        """Decide on a due output, given the lines that the head would keep."""
        if pruned.skipped:
            return self.give_up(output, pruned.skipped)
        self._decide(output, _or_else(Decision("error"), self._edit, output, pruned))

    def give_up(self, output: Output, reason: str) -> None:
        """Let an output go whole without scores. If they are only late, and it is safe, it is pruned a turn later."""
        may_defer = self._may_defer and not output.turns_since and reason == "late"
        self._decide(output, Decision(FIRST_READ if may_defer else reason))

    def take_back(self, outcome: str) -> list[Output]:
        """Leave whole what this request was the first to change in the history, since the provider has refused it."""
        outputs = [output for output in self.pruned(self.decided) if output.turns_since]
        self.memory.put({name: Decision(outcome) for output in outputs for name in self._names[output.key]})
        return outputs

    def pruned(self, among: Sequence[Output] | None = None) -> list[Output]:
        outputs = self.conversation.outputs if among is None else among
        return [one for one in outputs if one.key in self.decisions and self.decisions[one.key].edits]

    def keep_cache_warm(self, may_add_marks: bool = True, sent: Conversation | None = None) -> tuple[bool, bool]:
        """Place the cache breakpoints, in `sent` if a copy is sent. Returns whether any moved, and any were added."""
        if self._bound or (self.on_arrival and not self.unstable):
            return False, False
        sent, indices = sent or self.conversation, {output.index for output in self.unstable}
        return sent.keep_cache_warm(next((one for one in sent.outputs if one.index in indices), None), may_add_marks)

    def summary(self) -> str:
        return ", ".join(f"{name}={count}" for name, count in sorted(Counter(self.outcomes.values()).items()))

    def _recall(self, output: Output) -> Decision | None:
        """Find the decision that this run has had on the output. `FIRST_READ` means that one is still to be made."""
        names, known = self._names[output.key], self._known
        if not output.turns_since:
            decision = known.get(names.history)
            if not (decision and decision.after_reading):
                return decision
            # The agent has rewound to this output, unless a new run of the same task has started since the decision.
            is_new_run = self._start in known and known[self._start].after_reading > decision.after_reading
            decision = Decision(FIRST_READ) if is_new_run else replace(decision, after_reading=0, rewound=True)
            self.memory.put({names.history: decision})
            return decision
        name = next((name for name in names if name in known), None)
        if name is None or output.turns_since > 1:
            return known[name] if name else None
        decision = known[name]
        if name in (names.history, names.content):
            if decision.after_reading:  # it was made against another run's reply
                return Decision(FIRST_READ)
            if decision.rewound and _quotes_hidden_lines(output.step, decision):
                decision = Decision("kept")
                self.memory.put({names.history_and_reply: decision})
            if decision.outcome != FIRST_READ and known.get(names.content_and_reply) != decision:
                self.memory.put({names.content_and_reply: decision})
        return decision

    def _reason_to_skip(self, output: Output) -> str | None:
        policy = self._policy
        return "off" if policy.only_follows else policy.reason_to_skip(output.step) or self._reason_in_history(output)

    def _reason_in_history(self, output: Output) -> str | None:
        step, policy = output.step, self._policy
        if self._bound and (output.turns_since or not self.on_arrival):
            return "bound_thinking"
        if policy.originals and policy.originals.is_named_in(step.call.argument_text()):
            return "fetched"
        if has_markers(step.output):
            return "pruned_elsewhere"
        self._asked[output.key] = asked = asked_for(output, self._earlier(output))
        return "reread" if asked.everything else None

    def _mark_repeats(self, output: Output) -> Decision:
        """A short output is not worth the risk of a re-read. Marking what the model already has risks none."""
        step, policy = output.step, self._policy
        may_change = policy.settings.repeats and self.on_arrival and not output.turns_since
        if not may_change or step.output.count("\n") < SHORTEST_REPEAT:
            return _SHORT
        if protected(step, policy.guards) or self._reason_in_history(output):
            return _SHORT
        decision = self._edit(output, Pruned.whole(step.output, "short"))
        return decision if decision.edits else _SHORT

    def _edit(self, output: Output, pruned: Pruned) -> Decision:
        policy, was_read = self._policy, self.step_of(output).reply is not None
        before = self.conversation.messages[: output.index]
        prompt_chars = sum(len(message.content) for message in before)
        gain = Gain(policy.settings.gain, self.conversation.model, prompt_chars, was_read)
        sources = [
            *(one for one in written_texts(before) if len(one.step.output) <= policy.guards.max_chars),
            *(one for one in self._earlier(output) if one.decision.outcome != FIRST_READ),
        ]
        # A provider that clears old outputs by itself may take a repeat's source away unseen.
        relies_on_prompt = policy.settings.repeats and not self.conversation.server_clears_outputs
        editor, asked = Editor(output, policy.guards, policy.originals), self._asked[output.key].lines
        return editor.decide(pruned, asked, sources if relies_on_prompt else (), gain)

    def _earlier(self, output: Output) -> list[Earlier]:
        found = []
        for one in self.conversation.outputs:
            if one is output:
                break
            if (
                one.key in self._names
                and one.key in self.decisions
                and len(one.step.output) <= self._policy.guards.max_chars
            ):
                found.append(
                    Earlier(one.key, self._names[one.key].content, one.step, self.decisions[one.key], one.turns_since)
                )
        return found

    def _decide(self, output: Output, proposal: Decision) -> None:
        names = self._names[output.key]
        if output.turns_since and output.key not in self._caught_up:
            proposal = replace(proposal, after_reading=time.time())
        name = names.history_and_reply if output.turns_since else names.history
        decision = self.memory.add(name, proposal, output)
        if decision is proposal or decision.outcome in STORE_FAILURES:
            self.memory.put(dict.fromkeys(names if output.turns_since else [names.content], decision))
            self.decided += [] if decision.outcome == FIRST_READ else [output]
        self.unstable += [output] if decision.outcome == FIRST_READ else []
        self._follow(output, decision)

    @cached_property
    def _present(self) -> set[str]:
        written = (one.name for one in written_texts(self.conversation.messages))
        return {*written, *(names.content for names in self._names.values())}

    def _follow(self, output: Output, decision: Decision) -> None:
        if any(edit.source for edit in decision.edits):
            # A repeat comes back once its source has left the prompt. The cache ended at that source anyway.
            edits = tuple(edit for edit in decision.edits if not edit.source or edit.source in self._present)
            decision = replace(decision, edits=edits, outcome=decision.outcome if edits else "kept")
        self.decisions[output.key] = decision
        if decision.edits:
            output.text.write(decision.apply(output.step.output))
        if decision.saved and self._policy.originals:
            self._policy.originals.save(output.step.output)


def _or_else(fallback: Fallback, work: Callable[..., Result], *arguments: object) -> Result | Fallback:
    """A failure on one output must not change the bytes of the others."""
    try:
        return work(*arguments)
    except Exception as error:
        logger.error("an output stays whole, since the policy failed with %s", type(error).__name__)
        return fallback


def _quotes_hidden_lines(step: Step, decision: Decision) -> bool:
    hidden = "".join(step.output[edit.start : edit.stop] for edit in decision.edits if not edit.source)
    return bool(step.reply and quoted_lines(hidden, step.reply))
