"""Several pruners on the same whole runs. `eval` and `replay` both measure use recall here, so they agree."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from raypruner.apis.conversation import Conversation, Output
from raypruner.evaluation.comparison import Comparison, Tally
from raypruner.evaluation.contenders import Contender
from raypruner.evaluation.page import Examples, Shown
from raypruner.evaluation.replay import Prompt, Replay, ReplaySettings, Totals, pruned
from raypruner.logs.step import Step
from raypruner.pruning.memory import Edit, Memory
from raypruner.pruning.originals import Originals
from raypruner.pruning.policy import Policy, Rewrite
from raypruner.pruning.pruner import Pruned
from raypruner.text.lines import lines_at, split_lines
from raypruner.text.quotes import Words, quotable

Way = Callable[[Replay], Iterable[Prompt]]
"""A way of pruning yields the prompt of each turn."""


@dataclass(frozen=True)
class _WatchedPolicy(Policy):
    latest: deque[Rewrite] = field(default_factory=lambda: deque(maxlen=1))

    def apply(self, conversation: Conversation, memory: Memory, choose: Callable[[Step], Pruned]) -> Rewrite:
        self.latest.append(super().apply(conversation, memory, choose))
        return self.latest[0]


class WholeRuns:
    def __init__(self, settings: ReplaySettings, contenders: list[Contender], others: Mapping[str, Way]) -> None:
        """The contenders follow the proxy's policy, and the examples are of the first. The others go their own way."""
        self._contenders, self._others = contenders, others
        self._policies = [
            _WatchedPolicy(settings, one.pruner.reason_to_skip, settings.guards, Originals.pretended())
            for one in contenders
        ]
        self.totals: dict[str, list[Totals]] = defaultdict(list)
        """Each pruner's totals for each run."""
        self.examples = Examples("the agent later used")

    def add(self, replay: Replay) -> None:
        for one, policy in zip(self._contenders, self._policies, strict=True):
            self._measure(one.name, replay, pruned(replay, policy, one.choose))
        for name, way in self._others.items():
            self._measure(name, replay, way(replay))
        if self._policies and replay.turns:
            for shown in _examples(replay, [policy.latest.pop() for policy in self._policies]):
                self.examples.offer(shown)

    def comparison(self, amount: str, saved: str) -> Comparison:
        """Compare the pruners by how much of one of the totals they save."""
        whole = f"unpruned_{amount}"
        tallies = {
            name: [Tally(run[whole] - run[amount], run[whole], run["uses_kept"], run["uses"]) for run in runs]
            for name, runs in self.totals.items()
        }
        return Comparison(tallies, saved, "used lines")

    def _measure(self, name: str, replay: Replay, prompts: Iterable[Prompt]) -> None:
        prompts, run = list(prompts), replay.run
        totals = replay.measure(prompts)
        sent = range(run.inherited, replay.turns[-1].start) if replay.turns else ()
        outputs = {place: run.messages[place].content for place in sent if run.messages[place].role == "tool"}
        totals["unpruned_output_chars"] = sum(map(len, outputs.values()))
        totals["output_chars"] = sum(len(prompts[-1].changed.get(place, text)) for place, text in outputs.items())
        self.totals[name].append(totals)


def _examples(replay: Replay, rewrites: list[Rewrite]) -> Iterator[Shown]:
    """Yield the outputs that the first pruner changed, as they stand in each pruner's last request."""
    outputs = [output for output in rewrites[0].pruned() if output.index >= replay.run.inherited]
    used = _used_words(replay, rewrites[0].on_arrival) if outputs else {}
    for output in outputs:
        text, edits = output.step.output, rewrites[0].decisions[output.key].edits
        kept = [_kept(output, rewrite.decisions[output.key].edits) for rewrite in rewrites]
        # A repeat is still in the prompt, at its source.
        is_new = _kept(output, [edit for edit in edits if edit.source])
        words = used.get(output.index, ())
        lines = zip(split_lines(text), is_new, strict=True)
        needed = [bool(words) and new and quotable(line) in words for line, new in lines]
        gaps = [edit for edit in edits if edit.stop > edit.start]
        starts = lines_at(text, (edit.start for edit in gaps)).tolist()
        markers = {line: edit.text for line, edit in zip(starts, gaps, strict=True)}
        yield Shown(
            output.step, kept[0], needed, f"{replay.run.origin}: message {output.index}", markers=markers, beside=kept
        )


def _kept(output: Output, edits: Iterable[Edit]) -> list[bool]:
    ends = np.cumsum([len(line) for line in split_lines(output.step.output)])
    kept = np.ones(len(ends), bool)
    for edit in edits:
        kept &= (ends <= edit.start) | (ends > edit.stop)
    return kept.tolist()


def _used_words(replay: Replay, on_arrival: bool) -> dict[int, set[Words]]:
    """Find the used lines of each message. A use counts for the newest output that held the line."""
    used, last_start = defaultdict(set), 0
    for turn in replay.turns:
        for use in replay.uses.of_turn(turn.start):
            if on_arrival or use.places[-1] < last_start:
                used[use.places[-1]].add(use.words)
        last_start = turn.start
    return used
