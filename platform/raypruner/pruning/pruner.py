"""A scorer and the guards: the one path from a step to its pruned text."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from raypruner.backbone.engine import ShouldStop, load_engine, never
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading, Scorer
from raypruner.logs.kinds import shows_code
from raypruner.logs.step import Step
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.guards import GuardConfig, cuts_too_little, reason_to_skip
from raypruner.pruning.target import DEFAULT, Target
from raypruner.text.lines import split_lines
from raypruner.text.markers import render

# The lists of an output that passes whole stay empty above this, which bounds their memory.
_MOST_LINES_LISTED = 1_000_000


@dataclass(frozen=True)
class Pruned:
    text: str
    kept_lines: list[int]
    """Line numbers, counted from 1."""
    line_scores: list[float]
    skipped: str | None = None
    threshold: float = 0.0
    chances: list[float] | None = None
    """For each line, the chance that the agent needs it. Only a light head that is given no target has them."""
    quote_chances: list[float] | None = None
    """Likewise, the chance that the agent later quotes or edits the line."""

    @classmethod
    def whole(cls, text: str, reason: str) -> Self:
        count = text.count("\n", 0, -1) + bool(text)
        count = count if count <= _MOST_LINES_LISTED else 0
        return cls(text, list(range(1, count + 1)), [1.0] * count, reason)


class Pruner:
    def __init__(self, scorer: Scorer, guards: GuardConfig | None = None, target: Target = DEFAULT) -> None:
        """`target` holds for calls that give none."""
        self.scorer, self.guards, self._target = scorer, guards or GuardConfig(), target
        if target.recall is not None:
            scorer.threshold_for(target.recall)  # fails now if it cannot

    @classmethod
    def load(cls, saved: SavedHead, guards: GuardConfig | None = None, target: Target = DEFAULT) -> Self:
        """Load the head, and its backbone if it has one, in this process."""
        saved = saved.with_verified_backbone()
        return cls(saved.scorer(load_engine(saved.backbone) if saved.backbone else None), guards, target)

    def score(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[list[float]]:
        """Score each line of each output. No output may be empty."""
        return list(map(self.scorer.score, steps, self.scorer.read(steps, should_stop)))

    def prune(self, step: Step, target: Target = DEFAULT, should_stop: ShouldStop = never) -> Pruned:
        return self.prune_all([step], [target], should_stop)[0]

    def prune_all(
        self, steps: Sequence[Step], targets: Sequence[Target] | None = None, should_stop: ShouldStop = never
    ) -> list[Pruned]:
        """Prune the steps together, so that a prefix that they share is run once."""
        targets = targets or [DEFAULT] * len(steps)
        reasons = list(map(self.reason_to_skip, steps, targets))
        to_read = [step for step, reason in zip(steps, reasons, strict=True) if not reason]
        readings = iter(self.scorer.read(to_read, should_stop))
        return [
            Pruned.whole(step.output, reason) if reason else self.decide(step, next(readings), target)
            for step, reason, target in zip(steps, reasons, targets, strict=True)
        ]

    def reason_to_skip(self, step: Step, target: Target = DEFAULT) -> str | None:
        keeps_all = self._settle(target) == Target(threshold=0)
        return "threshold_zero" if keeps_all else reason_to_skip(step, self.guards)

    def decide(self, step: Step, reading: Reading, target: Target = DEFAULT) -> Pruned:
        """Prune without running the backbone. `reading` is from `scorer.read`, and `step` may have a reply by now."""
        is_default = target == self._target == DEFAULT
        lines, found, target = split_lines(step.output), self.scorer.assess(step, reading), self._settle(target)
        if target.recall is not None:
            threshold = self.scorer.threshold_for(target.recall, step.reply is not None, shows_code(step))
        elif target.budget is not None:
            threshold = self._threshold_within(step, found.scores, target.budget * len(step.output))
        else:
            threshold = target.threshold or 0.0
        keep = choose_lines(lines, found.scores, threshold, self.guards, step)
        text = render(lines, keep)
        if target.recall is not None and cuts_too_little(step, text, self.guards):
            text, keep = step.output, [True] * len(lines)
        # A user's target is obeyed as given, so the policy must not choose again from the chances.
        chances = (found.chances, found.quote_chances) if is_default else (None, None)
        return Pruned(text, [n for n, kept in enumerate(keep, 1) if kept], found.scores, None, threshold, *chances)

    def _settle(self, target: Target) -> Target:
        own = Target(recall=self.scorer.recall, budget=self.scorer.budget)
        return next((one for one in (target, self._target, own) if one != DEFAULT), Target(self.scorer.threshold))

    def _threshold_within(self, step: Step, scores: list[float], chars: float) -> float:
        """Find the lowest threshold whose text fits, or else the highest."""
        lines, candidates = split_lines(step.output), sorted({0.0, *scores})

        def fits(threshold: float) -> bool:
            return len(render(lines, choose_lines(lines, scores, threshold, self.guards, step))) <= chars

        return candidates[bisect_left(candidates, True, hi=len(candidates) - 1, key=fits)]
