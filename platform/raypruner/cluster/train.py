"""Running the training loop on Ray Train workers."""

import contextlib
import json
import logging
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer

from raypruner.cluster.process_group import Rendezvous
from raypruner.cluster.resources import Placement
from raypruner.support.errors import UserError, redact
from raypruner.support.storage import SHARED_STORAGE_ADVICE, Location, read_if_present, write_bytes
from raypruner.training.task import TrainingTask

_RESTARTS = 3


def _progress(task: TrainingTask) -> Location:
    return task.run_folder / "progress.json"


def _failure(task: TrainingTask) -> Location:
    return task.run_folder / "failure.txt"


def train(
    task: TrainingTask, placement: Placement, on_epoch: Callable[[dict[str, float]], None]
) -> list[dict[str, float]]:
    """Train, save the best head in `run_folder/head`, and return every epoch's metrics."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Ray Train gets no checkpoints to store, so its folder need not be shared: see `TrainingTask.checkpoint`.
    scratch = tempfile.TemporaryDirectory()
    trainer = TorchTrainer(
        _work,
        train_loop_config={"task": ray.put(task), "placement": placement},
        torch_config=_NoRendezvous(),
        scaling_config=ScalingConfig(
            num_workers=placement.workers, use_gpu=bool(placement.gpus), resources_per_worker={"CPU": placement.cpus}
        ),
        run_config=RunConfig(
            name="ray-train", storage_path=scratch.name, failure_config=FailureConfig(max_failures=_RESTARTS)
        ),
    )
    history: list[dict[str, float]] = []
    finished = threading.Event()

    def look() -> None:
        progress = json.loads(read_if_present(_progress(task)) or "{}")
        for metrics in progress.get("history", [])[len(history) :]:
            history.append(metrics)
            on_epoch(metrics)

    def follow() -> None:
        while not finished.wait(1):
            with contextlib.suppress(OSError):  # the next look will do
                look()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        with scratch:
            trainer.fit()
    except TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise UserError(f"training failed {_RESTARTS + 1} times; a resubmit resumes it: {redact(cause)}") from None
    finally:
        finished.set()
        follower.join()
    if failure := read_if_present(_failure(task)):
        raise UserError(failure.decode())
    look()
    if not history:
        raise UserError(f"storage: a train worker cannot see {task.run_folder}; {SHARED_STORAGE_ADVICE}")
    task.checkpoint().unlink(missing_ok=True)
    return history


class _DevicesOnly(Backend):
    share_cuda_visible_devices = True


class _NoRendezvous(TorchConfig):
    """The workers form their own group: see `Rendezvous`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _DevicesOnly


def _work(arguments: dict[str, Any]) -> None:
    task: TrainingTask = ray.get(arguments["task"])
    placement: Placement = arguments["placement"]
    if read_if_present(_failure(task)):  # restarted after a fault that it would only meet again
        return
    placement.use_threads()
    rank, device = ray.train.get_context().get_world_rank(), ray.train.torch.get_device()
    if device.type == "cuda":  # a worker sees all of its node's GPUs; NCCL and CUDA graphs use the current one
        torch.cuda.set_device(device)
    if placement.workers > 1:
        rendezvous = Rendezvous()
        address = broadcast_from_rank_zero(rendezvous.listen() if rank == 0 else None)
        rendezvous.join(rank, placement.workers, device, address)
    try:
        _fit(task, device)
    except UserError as error:
        write_bytes(_failure(task), str(error).encode())
        if placement.workers > 1:
            raise  # so that Ray ends the others, which wait for this one
    if dist.is_initialized():
        dist.destroy_process_group()


def _fit(task: TrainingTask, device: torch.device) -> None:
    trainer = task.resume(device)

    def report() -> None:
        write_bytes(_progress(task), json.dumps({"history": trainer.history}).encode())

    for _ in trainer.fit(task.validation):
        if trainer.leads:
            task.save_checkpoint(trainer)
            report()
    if trainer.leads:
        task.save_head(trainer)
        report()
