"""Running the training loop on Ray Train workers."""

import hashlib
import io
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.cluster.process_group import join_group
from raypruner.cluster.resources import Placement
from raypruner.errors import UserError
from raypruner.features.store import FeatureStore
from raypruner.pruning.head import HeadConfig
from raypruner.pruning.saved_head import SavedHead
from raypruner.storage import write_bytes
from raypruner.training.batches import Sample
from raypruner.training.config import TrainConfig
from raypruner.training.loop import Trainer

_RESTARTS = 3


@dataclass(frozen=True)
class TrainingTask:
    store: FeatureStore
    train: list[Sample]
    validation: list[Sample]
    backbone: BackboneConfig
    context: ContextConfig
    head: HeadConfig
    config: TrainConfig
    placement: Placement
    run_folder: Path
    checkpoint_folder: Path

    def checkpoint(self) -> Path:
        """Named by all that decides the result, so that a restarted worker and a resubmitted job both find it."""
        digest = hashlib.sha256(repr((self.head, self.config, len(self.train))).encode())
        for sample in (*self.train, *self.validation):
            digest.update(sample.key.encode() + sample.labels.tobytes())
        return self.checkpoint_folder / f"{digest.hexdigest()[:32]}.pt"

    def progress(self) -> Path:
        return self.run_folder / "progress.json"


def train(task: TrainingTask, on_epoch: Callable[[dict[str, float]], None]) -> list[dict[str, float]]:
    """Train, save the best head in `run_folder/head`, and return every epoch's metrics."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    placement = task.placement
    trainer = TorchTrainer(
        _work,
        train_loop_config={"task": ray.put(task)},
        torch_config=_NoRendezvous(),
        scaling_config=ScalingConfig(
            num_workers=placement.workers, use_gpu=bool(placement.gpus), resources_per_worker={"CPU": placement.cpus}
        ),
        run_config=RunConfig(
            name="ray-train", storage_path=str(task.run_folder), failure_config=FailureConfig(max_failures=_RESTARTS)
        ),
    )
    progress: dict[str, Any] = {"history": []}
    finished = threading.Event()

    def follow() -> None:
        last_look = False
        while not last_look:
            last_look = finished.wait(1)
            if task.progress().exists():
                seen = len(progress["history"])
                progress.update(json.loads(task.progress().read_bytes()))
                for metrics in progress["history"][seen:]:
                    on_epoch(metrics)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        trainer.fit()
    finally:
        finished.set()
        follower.join()
    if "error" in progress:
        raise UserError(progress["error"])
    task.checkpoint().unlink(missing_ok=True)
    return progress["history"]


class _DevicesOnly(Backend):
    share_cuda_visible_devices = True


class _NoRendezvous(TorchConfig):
    """The workers form their own group: see `join_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _DevicesOnly


def _work(arguments: dict[str, Any]) -> None:
    task: TrainingTask = ray.get(arguments["task"])
    task.placement.use_threads()
    rank, device = ray.train.get_context().get_world_rank(), ray.train.torch.get_device()
    if task.placement.workers > 1:
        join_group(rank, task.placement.workers, device, broadcast_from_rank_zero)
    try:
        _fit(task, device, leads=rank == 0)
    except UserError as error:  # not raised, since a restart would only meet it again
        write_bytes(task.progress(), json.dumps({"error": str(error)}).encode())
    if dist.is_initialized():
        dist.destroy_process_group()


def _fit(task: TrainingTask, device: torch.device, leads: bool) -> None:
    trainer = Trainer(task.store, task.train, task.head, task.config, device)
    checkpoint = task.checkpoint()
    # One rank reads it for all, since a twin job may replace it at any moment.
    saved = [checkpoint.read_bytes() if leads and checkpoint.exists() else None]
    if dist.is_initialized():
        dist.broadcast_object_list(saved)
    if saved[0]:
        trainer.load_state_dict(torch.load(io.BytesIO(saved[0]), "cpu", weights_only=True))

    def report() -> None:
        write_bytes(task.progress(), json.dumps({"history": trainer.history}).encode())

    for _ in trainer.fit(task.validation):
        if leads:
            torch.save(trainer.state_dict(), state := io.BytesIO())
            write_bytes(checkpoint, state.getvalue())
            report()
    if leads:
        SavedHead(task.backbone, task.context, task.head, trainer.best_weights).save(task.run_folder / "head")
        report()
