"""A sweep's search space, its variants, and their trials: one variant at one seed."""

import hashlib
import math
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field, field_validator, model_validator

from raypruner.features.store import FeatureStore
from raypruner.heads.metrics import Measure
from raypruner.support.errors import UserError, require
from raypruner.support.settings import Settings, changed
from raypruner.support.storage import Location, read_if_present, write_bytes
from raypruner.tracking.runs import RunRecord, TrackedRun, flatten
from raypruner.training.batches import Sample
from raypruner.training.settings import JobSettings
from raypruner.training.stages import feature_identity
from raypruner.training.task import TrainingTask

MAX_TRIALS = 2000
Point = dict[str, Any]
"""A value for each key of the space. It may also hold `VARIANT` and `SEED`."""
VARIANT, SEED = "variant", "train.seed"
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
        return back(rng.uniform(there(self.low), there(self.high)))


class Search(Settings):
    space: dict[str, list[Any] | Range] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    searcher: Literal["grid", "random", "optuna", "hyperopt", "bayesopt", "ax", "hebo"] = "grid"
    samples: int = Field(default=8, ge=1)
    seeds: int = Field(default=1, ge=1)
    measure: Measure = "cut_at_90"
    early_stopping: bool = False
    parallel: int | None = Field(default=None, ge=1)
    alias: str = Field(default="best", pattern=r"^[\w-]+$")

    @property
    def is_grid(self) -> bool:
        return self.searcher == "grid"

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
    point: Point
    settings: JobSettings
    run_name: str
    """It puts the values before their keys, since MLflow cuts long names short."""

    @property
    def trial_name(self) -> str:
        return f"{self.name} seed={self.settings.train.seed}"


def variants(settings: SweepSettings) -> list[Variant]:
    """Cross the named variants with the lists and with draws from the ranges, and check each result.

    With a searcher there is one draw, which only serves to check the space and to find the features that it needs.
    """
    search = settings.sweep
    if settings.save_to:
        raise UserError("save_to: is for one training; a sweep registers its winner under sweep.alias")
    lists = {key: values for key, values in search.space.items() if isinstance(values, list)}
    ranges = {key: values for key, values in search.space.items() if isinstance(values, Range)}
    lists = ({VARIANT: list(search.variants)} if search.variants else {}) | lists
    samples = search.samples if ranges and search.is_grid else 1
    count = math.prod(map(len, lists.values())) * samples
    if (trials := max(count, 0 if search.is_grid else search.samples) * search.seeds) > MAX_TRIALS:
        raise UserError(f"sweep: {trials} trials are over the limit of {MAX_TRIALS}")
    if not (search.is_grid or lists or ranges):
        raise UserError("sweep.searcher: has nothing to search; set sweep.space")
    for key in ranges:
        if not search.is_grid and key.startswith(("backbone.", "context.")):
            raise UserError(f"sweep: {key} decides the features, so a searcher needs a list of its values")
    # The grid's draws are made here, so that every seed, and a resumed sweep, gets the same variants.
    rng = random.Random(settings.train.seed)
    draws = [{key: values.draw(rng) for key, values in ranges.items()} for _ in range(samples)]
    points = (
        dict(zip(lists, values, strict=True)) | drawn for values, drawn in product(product(*lists.values()), draws)
    )
    if SEED in search.space:
        raise UserError(f"sweep: {SEED} cannot be swept; use sweep.seeds")
    return list({variant.name: variant for variant in (variant_at(settings, point) for point in points)}.values())


def variant_at(settings: SweepSettings, point: Point) -> Variant:
    """Return the settings at a point. Draws from ranges are rounded to three digits, which keeps names short."""
    space, label = settings.sweep.space, point.get(VARIANT, "")
    values = {key: point[key] for key in space if isinstance(space[key], list)}
    values |= {key: float(f"{point[key]:.3g}") for key in space if key not in values}
    base = JobSettings(**{name: getattr(settings, name) for name in JobSettings.model_fields})
    found = _apply(base, flatten(settings.sweep.variants.get(label, {})) | values)
    found = found.model_copy(update={"train": replace(found.train, seed=point.get(SEED, base.train.seed))})
    words = _in_words(values)
    name = " ".join(filter(None, [label, *map("=".join, words.items())])) or "base"
    run_name = ", ".join(filter(None, [label, *words.values(), f"seed {found.train.seed}"]))
    return Variant(name, point, found, f"{run_name} ({', '.join(words)})" if words else run_name)


def _apply(base: JobSettings, changes: dict[str, Any]) -> JobSettings:
    for key in changes:
        if key.partition(".")[0] not in _SECTIONS or key == SEED:
            raise UserError(f"sweep: {key} cannot be swept; use {', '.join(_SECTIONS)} settings, and sweep.seeds")
    if changes.get("head.folds", base.head.folds) != base.head.folds:
        raise UserError("sweep: head.folds cannot be swept, since it decides which lines validate")
    if "backbone.model" in changes:  # the base's revision is of another model
        changes = {"backbone.revision": None} | changes
    return changed(base, changes, "sweep: ")


def _in_words(point: dict[str, Any]) -> dict[str, str]:
    short = {key: key.rpartition(".")[2] for key in point}
    uses = Counter(short.values())
    return {
        short[key] if uses[short[key]] == 1 else key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in point.items()
    }


@dataclass(frozen=True)
class Trial:
    variant: str
    settings: JobSettings
    folder: Location
    run: TrackedRun

    @property
    def record(self) -> RunRecord:
        return self.run.record

    @property
    def done(self) -> bool:
        return bool(self.record.metrics)

    def scores(self) -> np.ndarray:
        """Return the scores of the validation lines: a row without the agent's replies, and perhaps one with."""
        return np.atleast_2d(safetensors.numpy.load((self.folder / "scores.safetensors").read_bytes())["scores"])


@dataclass(frozen=True)
class Tasks:
    """Makes the training task for any point of the space. It travels to the workers once."""

    settings: SweepSettings
    store: FeatureStore
    folder: Location
    samples: dict[object, tuple[JobSettings, list[Sample], list[Sample]]] = field(default_factory=dict)
    """For each `feature_identity`: the pinned settings, and the samples to train and validate on."""

    def at(self, point: Point) -> TrainingTask:
        variant = variant_at(self.settings, point)
        pinned, train, validation = self.samples[feature_identity(variant.settings)]
        recipe = pinned.backbone, pinned.context, variant.settings.head, variant.settings.train
        folder = self.folder / digest(variant.trial_name)
        return TrainingTask(self.store, train, validation, *recipe, folder, folder)


def save_scores(folder: Location, scores: np.ndarray) -> None:
    write_bytes(folder / "scores.safetensors", safetensors.numpy.save({"scores": scores}))


def save_record(folder: Location, record: RunRecord) -> None:
    write_bytes(folder / "run.json", record.model_dump_json(indent=1).encode())


def record_so_far(folder: Location, fresh: RunRecord) -> RunRecord:
    stored = read_if_present(folder / "run.json")
    return RunRecord.model_validate_json(stored) if stored else fresh


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
