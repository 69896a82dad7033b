"""One head to train, and its checkpoints. The training job and a sweep's trials both run it."""

import hashlib
import io
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.distributed as dist

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.features.store import FeatureStore
from raypruner.heads.calibration import Calibration
from raypruner.heads.config import HeadConfig
from raypruner.heads.metrics import Ranking
from raypruner.heads.saved_head import SavedHead, task_digest
from raypruner.support.storage import Location, read_if_present, write_bytes
from raypruner.training.batches import Sample
from raypruner.training.config import TrainConfig
from raypruner.training.loop import Trainer


@dataclass(frozen=True)
class TrainingTask:
    store: FeatureStore
    train: list[Sample]
    validation: list[Sample]
    backbone: BackboneConfig
    context: ContextConfig
    head: HeadConfig
    config: TrainConfig
    run_folder: Location
    checkpoint_folder: Location

    def checkpoint(self) -> Location:
        """Named by all that decides the result, so that a restarted worker and a resubmitted job both find it."""
        digest = hashlib.sha256(repr((self.head, self.config, len(self.train))).encode())
        for sample in (*self.train, *self.validation):
            digest.update(sample.key.encode() + sample.labels.tobytes())
            digest.update(b"" if sample.quoted is None else sample.quoted.tobytes())
            digest.update(sample.cues[0].tobytes() + b"%d" % sample.fold if sample.cues else b"")
        return self.checkpoint_folder / f"{digest.hexdigest()[:32]}.pt"

    def trainer(self, device: torch.device) -> Trainer:
        return Trainer(self.store, self.train, self.head, self.config, device)

    def resume(self, device: torch.device) -> Trainer:
        """A trainer at the last checkpoint, if there is one."""
        trainer = Trainer(self.store, self.train, self.head, self.config, device)
        # One rank reads it for all, since a twin job may replace it at any moment.
        saved = [read_if_present(self.checkpoint()) if trainer.leads else None]
        if dist.is_initialized():
            dist.broadcast_object_list(saved)
        if saved[0]:
            trainer.load_state_dict(torch.load(io.BytesIO(saved[0]), "cpu", weights_only=True))
        return trainer

    def save_checkpoint(self, trainer: Trainer) -> None:
        torch.save(trainer.state_dict(), state := io.BytesIO())
        write_bytes(self.checkpoint(), state.getvalue())

    def save_head(self, trainer: Trainer) -> None:
        labels = np.concatenate([sample.labels for sample in self.validation])
        in_code = np.concatenate([np.full(len(sample.labels), sample.shows_code) for sample in self.validation])
        config, scores = self.head, trainer.best_line_scores.numpy()
        by_hindsight = 2 * sum(sample.by_hindsight for sample in self.validation) > len(self.validation)
        calibration = Calibration.measure(scores, labels, in_code, config.code_margin, by_hindsight)
        if config.recall:
            config = replace(config, threshold=Ranking(scores[0], labels).threshold_for(config.recall))
        tasks = tuple(sorted({task_digest(sample.task) for sample in self.train}))
        backbone, weights = self.backbone if config.reads_backbone else None, trainer.saved_weights(self.validation)
        SavedHead(backbone, self.context, config, weights, calibration, tasks).save(self.run_folder / "head")
