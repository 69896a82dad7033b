"""One variant at one seed, and what the sweep keeps of it."""

import hashlib
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from raypruner.support.storage import Location, read_if_present, write_bytes
from raypruner.tracking.record import RunRecord
from raypruner.training.settings import JobSettings


@dataclass(frozen=True)
class Trial:
    variant: str
    settings: JobSettings
    folder: Location
    record: RunRecord
    """Has its final metrics once the trial is done."""

    @property
    def done(self) -> bool:
        return bool(self.record.metrics)

    def save_record(self) -> None:
        save_record(self.folder, self.record)

    def scores(self) -> np.ndarray:
        """Of the validation lines, by the saved head: a row without the agent's replies, and perhaps one with."""
        return np.atleast_2d(safetensors.numpy.load((self.folder / "scores.safetensors").read_bytes())["scores"])


def save_scores(folder: Location, scores: np.ndarray) -> None:
    write_bytes(folder / "scores.safetensors", safetensors.numpy.save({"scores": scores}))


def save_record(folder: Location, record: RunRecord) -> None:
    write_bytes(folder / "run.json", record.model_dump_json(indent=1).encode())


def record_so_far(folder: Location, fresh: RunRecord) -> RunRecord:
    stored = read_if_present(folder / "run.json")
    return RunRecord.model_validate_json(stored) if stored else fresh


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
