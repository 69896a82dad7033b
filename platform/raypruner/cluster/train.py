"""Running the training loop on Ray Train workers."""

import io
import logging
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import ray.train.torch
import torch
import torch.distributed as dist
from ray.train import Checkpoint, CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from raypruner.cluster.process_group import Rendezvous
from raypruner.support.errors import UserError, redact
from raypruner.support.placement import Placement
from raypruner.support.processes import with_variables
from raypruner.support.storage import SHARED_STORAGE_ADVICE, Location, S3Path, read_if_present, remove_folder
from raypruner.training.task import TrainingTask

_RESTARTS = 3
_STATE = "state.pt"
# A worker's report waits for the controller's next look, which by default would add 2 s to every epoch.
_ENVIRONMENT = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1"}


class _Forwarder(ray.train.UserCallback):
    """Ray Train calls this in its controller, from where a queue takes the reports to the driver."""

    def __init__(self, reports: Queue) -> None:
        self._reports = reports

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._reports.put(metrics[0]["history"])


def train(
    task: TrainingTask,
    placement: Placement,
    on_start: Callable[[list[dict[str, float]]], None],
    on_epoch: Callable[[dict[str, float]], None],
) -> list[dict[str, float]]:
    """Train, save the best head in `run_folder/head`, and return every epoch's metrics.

    `on_start` gets the epochs that an earlier submission finished, and `on_epoch` each of the others.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Every submission is a run of its own in this folder, so that two equal jobs do not disturb each other.
    runs = task.checkpoint_folder / task.checkpoint().name.removesuffix(".pt")
    states = map(read_if_present, _states(runs))
    earlier = next((state for state in states if state and is_zipfile(io.BytesIO(state))), None)  # a whole one
    reports, failures = (Queue(actor_options={"num_cpus": 0}) for _ in range(2))
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": ray.put((task, earlier)), "placement": placement, "failures": failures},
        torch_config=_NoRendezvous(),
        scaling_config=ScalingConfig(
            num_workers=placement.workers, use_gpu=bool(placement.gpus), resources_per_worker={"CPU": placement.cpus}
        ),
        run_config=RunConfig(
            name=task.run_folder.name,
            storage_path=runs.path if isinstance(runs, S3Path) else str(runs),
            storage_filesystem=runs.filesystem if isinstance(runs, S3Path) else None,
            checkpoint_config=CheckpointConfig(num_to_keep=1),
            failure_config=FailureConfig(max_failures=_RESTARTS),
            callbacks=[_Forwarder(reports)],  # type: ignore[list-item]
        ),
    )
    history: list[dict[str, float]] = (
        torch.load(io.BytesIO(earlier), "cpu", weights_only=True)["history"] if earlier else []
    )
    on_start(list(history))

    def follow() -> None:
        for reported in iter(reports.get, None):
            for metrics in reported[len(history) :]:
                history.append(metrics)
                on_epoch(metrics)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        with with_variables(_ENVIRONMENT):
            trainer.fit()
    except TrainingFailedError as error:
        if "Unable to set up cluster storage" in str(error):
            raise UserError(f"storage: a train worker cannot see {runs}; {SHARED_STORAGE_ADVICE}") from None
        cause = str(error).strip().splitlines()[-1]
        raise UserError(f"training failed {_RESTARTS + 1} times; a resubmit resumes it: {redact(cause)}") from None
    finally:
        reports.put(None)
        follower.join()
    if not failures.empty():
        raise UserError(failures.get())
    for state in _states(runs):
        state.unlink(missing_ok=True)
    remove_folder(runs / task.run_folder.name)
    return history


def _states(runs: Location) -> list[Location]:
    """List the checkpoints of all submissions, from the furthest epoch down."""
    found: list[Location] = list(runs.rglob(_STATE))
    return sorted(found, key=lambda path: Path(str(path)).parent.name, reverse=True)


class _DevicesOnly(Backend):
    share_cuda_visible_devices = True


class _NoRendezvous(TorchConfig):
    """Ray's own rendezvous would listen on every interface, so the workers form their group with `Rendezvous`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _DevicesOnly


def _work(arguments: dict[str, Any]) -> None:
    placement, failures = arguments["placement"], arguments["failures"]
    if not failures.empty():  # restarted after a fault that it would only meet again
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
        task, state = ray.get(arguments["job"])
        _fit(task, state, device)
    except UserError as error:
        failures.put(str(error))
        if placement.workers > 1:
            raise  # so that Ray ends the others, which wait for this one
    if dist.is_initialized():
        dist.destroy_process_group()


def _fit(task: TrainingTask, state: bytes | None, device: torch.device) -> None:
    trainer = task.trainer(device)
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = read_if_present(Path(folder, _STATE)) or state
    if state:
        trainer.load_state_dict(torch.load(io.BytesIO(state), "cpu", weights_only=True))
    for metrics in trainer.fit(task.validation):
        with tempfile.TemporaryDirectory() as folder:
            if trainer.leads:
                torch.save(trainer.state_dict(), Path(folder, _STATE))
            checkpoint = Checkpoint.from_directory(folder) if trainer.leads else None
            report = {**metrics, "history": list(trainer.history)}
            ray.train.report(report, checkpoint, f"epoch-{len(trainer.history):06}")
    if trainer.leads:
        task.save_head(trainer)
    ray.train.report({"history": trainer.history})  # a resumed run may have had no epoch left
