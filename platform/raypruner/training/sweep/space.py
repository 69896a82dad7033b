"""A sweep's settings, and the variants that its search space holds."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from raypruner.heads.metrics import Measure
from raypruner.support.errors import UserError, require
from raypruner.support.settings import Settings, changed
from raypruner.tracking.record import flatten
from raypruner.training.settings import JobSettings

MAX_TRIALS = 2000
_SECTIONS = ("train", "head", "backbone", "context")


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        require(self.low < self.high, "low must be under high")
        require(self.low > 0 or not self.log, "a log range must be above 0")
        return self

    def draw(self, rng: random.Random) -> float:
        there, back = (math.log, math.exp) if self.log else (float, float)
        return float(f"{back(rng.uniform(there(self.low), there(self.high))):.3g}")


class Search(Settings):
    space: dict[str, list[Any] | Range] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    samples: int = Field(default=8, ge=1)
    seeds: int = Field(default=1, ge=1)
    measure: Measure = "cut_at_90"
    early_stopping: bool = False
    parallel: int | None = Field(default=None, ge=1)
    alias: str = Field(default="best", pattern=r"^[\w-]+$")

    @field_validator("space", mode="before")
    @classmethod
    def _flatten(cls, space: Any) -> Any:
        """Keys may be dotted or nested, as an override makes them. One value stands for a list of it."""
        if not isinstance(space, dict):
            return space
        found: dict[str, Any] = {}
        for key, value in flatten(space).items():
            setting, _, last = key.rpartition(".")
            if last in Range.model_fields:
                found[setting] = (found[setting] if isinstance(found.get(setting), dict) else {}) | {last: value}
            else:
                require(value != [], f"{key} lists no values")
                found[key] = value if isinstance(value, list) else [value]
        return {key: Range(**value) if isinstance(value, dict) else value for key, value in found.items()}

    @field_validator("alias")
    @classmethod
    def _check_alias(cls, alias: str) -> str:
        require(alias.lower() != "latest" and not (alias[0] in "vV" and alias[1:].isdigit()), "MLflow reserves it")
        return alias


class SweepSettings(JobSettings):
    sweep: Search = Search()


@dataclass(frozen=True)
class Variant:
    name: str
    settings: JobSettings


def variants(settings: SweepSettings) -> list[Variant]:
    """Each named variant with each combination of the lists and each draw from the ranges, all checked."""
    search = settings.sweep
    lists = {key: values for key, values in search.space.items() if isinstance(values, list)}
    ranges = {key: values for key, values in search.space.items() if isinstance(values, Range)}
    named, samples = search.variants or {"": {}}, search.samples if ranges else 1
    if (trials := len(named) * math.prod(map(len, lists.values())) * samples * search.seeds) > MAX_TRIALS:
        raise UserError(f"sweep: {trials} trials are over the limit of {MAX_TRIALS}")
    # Drawn here and not by Tune, so that every seed, and a resumed sweep, gets the same variants.
    rng = random.Random(settings.train.seed)
    draws = [{key: values.draw(rng) for key, values in ranges.items()} for _ in range(samples)]
    base, found = JobSettings(**{name: getattr(settings, name) for name in JobSettings.model_fields}), {}
    for (label, fixed), values, drawn in product(named.items(), product(*lists.values()), draws):
        point = dict(zip(lists, values, strict=True)) | drawn
        name = " ".join(filter(None, [label, *_describe(point)])) or "base"
        found[name] = Variant(name, _apply(base, flatten(fixed) | point))
    return list(found.values())


def _apply(base: JobSettings, changes: dict[str, Any]) -> JobSettings:
    for key in changes:
        if key.partition(".")[0] not in _SECTIONS or key == "train.seed":
            raise UserError(f"sweep: {key} cannot be swept; use {', '.join(_SECTIONS)} settings, and sweep.seeds")
    if changes.get("head.folds", base.head.folds) != base.head.folds:
        raise UserError("sweep: head.folds cannot be swept, since it decides which lines validate")
    if "backbone.model" in changes:  # the base's revision is of another model
        changes = {"backbone.revision": None} | changes
    return changed(base, changes, "sweep: ")


def _describe(point: dict[str, Any]) -> list[str]:
    short = {key: key.rpartition(".")[2] for key in point}
    uses = Counter(short.values())
    return [
        f"{short[key] if uses[short[key]] == 1 else key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in point.items()
    ]
