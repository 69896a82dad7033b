"""One variant at one seed, and what the sweep keeps of it."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy

from raypruner.features.store import FeatureStore
from raypruner.support.storage import Location, read_if_present, write_bytes
from raypruner.tracking.record import RunRecord
from raypruner.tracking.runs import TrackedRun
from raypruner.training.batches import Sample
from raypruner.training.settings import JobSettings
from raypruner.training.stages import feature_identity
from raypruner.training.sweep.space import Point, SweepSettings, Variant, variant_at
from raypruner.training.task import TrainingTask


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
        folder = trial_folder(self.folder, variant)
        return TrainingTask(self.store, train, validation, *recipe, folder, folder)


def trial_name(variant: Variant) -> str:
    return f"{variant.name} seed={variant.settings.train.seed}"


def trial_folder(sweep_folder: Location, variant: Variant) -> Location:
    return sweep_folder / digest(trial_name(variant))


def save_scores(folder: Location, scores: np.ndarray) -> None:
    write_bytes(folder / "scores.safetensors", safetensors.numpy.save({"scores": scores}))


def save_record(folder: Location, record: RunRecord) -> None:
    write_bytes(folder / "run.json", record.model_dump_json(indent=1).encode())


def record_so_far(folder: Location, fresh: RunRecord) -> RunRecord:
    stored = read_if_present(folder / "run.json")
    return RunRecord.model_validate_json(stored) if stored else fresh


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
