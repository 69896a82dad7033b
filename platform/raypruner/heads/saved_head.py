"""A head on disk, with everything that decides its features."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from raypruner.backbone.config import RENDERING_VERSION, RUN_SETTINGS, BackboneConfig, ContextConfig
from raypruner.backbone.engine import Engine
from raypruner.backbone.identity import fit, pin, width
from raypruner.heads.calibration import Calibration
from raypruner.heads.config import KINDS, HeadClass, HeadConfig
from raypruner.heads.cues import CUES_VERSION
from raypruner.heads.scorer import Scorer
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location, write_bytes

FORMAT_VERSION = 2
FILES = _WEIGHTS, _DESCRIPTION = "head.safetensors", "head.json"


def task_digest(task: str) -> str:
    return hashlib.sha256(task.encode(errors="replace")).hexdigest()[:12]


@dataclass(frozen=True)
class SavedHead:
    backbone: BackboneConfig | None
    """None for a kind of head that reads no backbone."""
    context: ContextConfig
    config: HeadConfig
    weights: dict[str, np.ndarray]
    calibration: Calibration | None = None
    trained_on: tuple[str, ...] = ()
    """The `task_digest` of each task that it learned from. Their names may be private."""

    def was_trained_on(self, task: str) -> bool:
        return task_digest(task) in self.trained_on

    def save(self, folder: Location) -> None:
        backbone = self.backbone and {k: v for k, v in asdict(self.backbone).items() if k not in RUN_SETTINGS}
        description = {
            "format_version": KINDS[self.config.kind].format_version,
            "rendering_version": RENDERING_VERSION,
            "backbone": backbone,
            "context": asdict(self.context),
            "head": asdict(self.config),
            "cues_version": CUES_VERSION,
            "calibration": self.calibration and asdict(self.calibration),
            "trained_on": self.trained_on,
        }
        arrays = {name: np.ascontiguousarray(weight) for name, weight in self.weights.items()}
        write_bytes(folder / _WEIGHTS, safetensors.numpy.save(arrays))
        write_bytes(folder / _DESCRIPTION, json.dumps(description, indent=1).encode())

    @classmethod
    def load(cls, folder: Location) -> Self:
        try:
            description = json.loads((folder / _DESCRIPTION).read_bytes())
            known = {"format": FORMAT_VERSION, "rendering": RENDERING_VERSION, "cues": CUES_VERSION}
            if any(description.get(f"{part}_version", 1) > version for part, version in known.items()):
                raise UserError(f"{folder}: this head needs a newer raypruner")
            # A file must never be able to ask for code to be run: one that names a run setting is refused.
            defaults = {name: getattr(BackboneConfig(), name) for name in RUN_SETTINGS}
            saved = cls(
                description["backbone"] and BackboneConfig(**description["backbone"], **defaults),
                ContextConfig(**description["context"]),
                HeadConfig(**description["head"]),
                safetensors.numpy.load((folder / _WEIGHTS).read_bytes()),
                Calibration(**description["calibration"]) if description.get("calibration") else None,
                tuple(description.get("trained_on", ())),
            )
            saved.check()
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
            raise UserError(f"{folder}: not a head ({type(error).__name__}: {summary(error)})") from None
        return saved

    def check(self) -> int | None:
        """See `HeadClass.check`."""
        kind: HeadClass = self.config.head_class()
        return kind.check(self)

    def scorer(self, engine: Engine | None = None) -> Scorer:
        """See `HeadClass.scorer`. Call `with_verified_backbone` first, and give the engine of that backbone."""
        kind: HeadClass = self.config.head_class()
        return kind.scorer(self, engine)

    def with_verified_backbone(self, model: str | None = None, trust_remote_code: bool | None = None) -> Self:
        """Check the backbone, which `model` may name at a new place. Any other weights are refused."""
        if (trained := self.backbone) is None:
            if model:
                raise UserError("--backbone: this head reads no backbone")
            return self
        stays_on_hub = model in (None, trained.model) and not Path(trained.model).is_dir()
        found = pin(trained if stays_on_hub else replace(trained, model=model or trained.model, revision=None))
        # The authors' heads record no revision, so only their width can be checked.
        if trained.revision not in (None, found.revision):
            raise UserError(
                f"--backbone: the head is for {trained.model}@{trained.revision}, not {found.model}@{found.revision}"
            )
        if (found_width := width(found)) not in (None, needed := self.check()):
            raise UserError(f"--backbone: the head is {needed} wide, and {found.model} is {found_width}")
        if trust_remote_code is not None:
            found = replace(found, trust_remote_code=trust_remote_code)
        return replace(self, backbone=found, context=fit(found, self.context))
