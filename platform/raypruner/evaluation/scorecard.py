"""What `raypruner eval` gathers about one pruner, output by output."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from raypruner.evaluation.contenders import Contender
from raypruner.evaluation.judge import Judge, Verdicts
from raypruner.evaluation.uses import count_kept, later_uses
from raypruner.logs.run import Run
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned
from raypruner.text.lines import split_lines


@dataclass
class Scorecard:
    contender: Contender
    with_reply: bool
    scores: list[np.ndarray] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    """This and `scores` have an entry for each labelled output."""
    delivered: list[np.ndarray] = field(default_factory=list)
    """The lines of each labelled output that stay, after the guards."""
    totals: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    """The time from text to decision, for the outputs in `totals`."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    _kept: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, steps: Sequence[Step], labelled: Sequence[bool], judge: Judge | None) -> None:
        cases, before = [], self.contender.seconds
        for step, has_labels, reading in zip(steps, labelled, self.contender.read(steps), strict=True):
            # Line measures cover the outputs that the guards pass through too.
            scored = self.contender.decide(step, reading, self.with_reply)
            pruned = scored if not self.contender.pruner.reason_to_skip(step) else Pruned.whole(step.output, "guards")
            self.totals.update(outputs=1, chars=len(step.output), delivered_chars=len(pruned.text))
            self._kept[_identity(step)] = np.array(pruned.kept_lines, np.int32)
            if has_labels:
                self.scores.append(np.array(scored.line_scores))
                self.thresholds.append(scored.threshold)
                self.delivered.append(np.isin(np.arange(len(split_lines(step.output))) + 1, pruned.kept_lines))
            cases.append((step, pruned.text))
        self.seconds += self.contender.seconds - before
        if judge:
            judge.judge(cases, self.verdicts)

    def add_uses(self, run: Run) -> None:
        uses = later_uses(run)
        used = {place: step for place, step in run.steps() if place in uses}
        new = [step for step in used.values() if _identity(step) not in self._kept]
        for step, reading in zip(new, self.contender.read_eligible(new), strict=True):
            self._kept[_identity(step)] = np.array(self.contender.decide(step, reading, self.with_reply).kept_lines)
        for place, step in used.items():
            self.totals.update(
                uses=len(uses[place]), uses_kept=count_kept(uses[place], self._kept[_identity(step)].tolist())
            )


def _identity(step: Step) -> int:
    return hash((step.opening_digest(), len(step.history), step.thought, step.call.argument_text(), step.output))
