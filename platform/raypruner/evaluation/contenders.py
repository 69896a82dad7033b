"""The heads and baselines that one command compares."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast, get_args

from raypruner.baselines import BaselineName, load_baseline
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruned, Pruner
from raypruner.pruning.target import Target
from raypruner.support.errors import UserError, redact
from raypruner.support.llm import NoAnswer
from raypruner.tracking.prune_settings import PruneSettings
from raypruner.tracking.registry import pinned_reference


@dataclass
class Contender:
    name: str
    pruner: Pruner
    pinned: str | None = None
    """A head's reference, with the version in place of `latest` or an alias."""
    seconds: float = 0
    counts: Counter[str] = field(default_factory=Counter)
    """It counts the outputs that were `read`, and of those the `failed`."""
    _kept: dict[int, Reading | None] = field(default_factory=dict)

    def read(self, steps: Sequence[Step]) -> list[Reading | None]:
        """A reading is None where a baseline's model gave no usable answer. Serving passes that output through."""
        started = time.perf_counter()
        readings = self._read(steps)
        self.seconds += time.perf_counter() - started
        self.counts.update(read=len(steps), failed=sum(reading is None for reading in readings))
        return readings

    def read_and_keep(self, steps: Sequence[Step]) -> list[Reading | None]:
        """`choose` will use these readings, so that no output is read twice."""
        readings = self.read(steps)
        self._kept.update(zip(map(_identity, steps), readings, strict=True))
        return readings

    def decide(self, step: Step, reading: Reading | None, with_reply: bool) -> Pruned:
        """An output without a reading stays whole."""
        if reading is None:
            return Pruned.whole(step.output, "not_read")
        started = time.perf_counter()
        pruned = self.pruner.decide(step if with_reply else replace(step, reply=None), reading)
        self.seconds += time.perf_counter() - started
        return pruned

    def choose(self, step: Step) -> Pruned:
        is_kept = self._kept and _identity(step) in self._kept
        return self.decide(step, self._kept.pop(_identity(step)) if is_kept else self.read([step])[0], with_reply=True)

    def _read(self, steps: Sequence[Step]) -> list[Reading | None]:
        try:
            return list(self.pruner.scorer.read(steps))
        except NoAnswer:
            return [None] if len(steps) == 1 else [self._read([step])[0] for step in steps]


def _identity(step: Step) -> int:
    return hash((step.opening_digest(), len(step.history), step.thought, step.call.argument_text(), step.output))


def check_baselines(names: Sequence[str], others: Sequence[str] = ()) -> None:
    known = (*get_args(BaselineName), *others)
    for name in names:
        if name not in known:
            raise UserError(f"--baseline: {name} is not one of {', '.join(known)}")


def load_contenders(settings: PruneSettings, heads: Sequence[str | None], baselines: Sequence[str]) -> list[Contender]:
    """All are loaded at once, so that a wrong name fails before any work. The heads come first, and `none` last."""
    contenders = []
    for reference in dict.fromkeys(heads):
        name = reference or "default"
        pinned = pinned_reference(name, settings.mlflow.uri)
        saved = settings.model_copy(update={"head": pinned}).saved_head()
        contenders.append(
            Contender(redact(name), Pruner.load(saved, settings.guards, settings.target()), redact(pinned))
        )
    names = sorted(dict.fromkeys(baselines), key=lambda name: name == "none")
    return contenders + [Contender(name, baseline_pruner(name, settings)) for name in names]


def baseline_pruner(name: str, settings: PruneSettings) -> Pruner:
    """A threshold or recall is for the heads alone."""
    scorer = load_baseline(cast(BaselineName, name), settings.baseline)
    return Pruner(scorer, settings.guards, Target(budget=settings.budget))
