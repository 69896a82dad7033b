"""Sizing a stage's workers to the cluster, and refusing what it cannot hold."""

import math
import os
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group

from raypruner.support.errors import UserError

# Workers that have just ended take a moment to hand their resources back.
_BUSY_WAIT_S = 20
# A group's coordinator mostly waits. Ray needs it to reserve something.
COORDINATOR_CPUS = 0.01


@dataclass(frozen=True)
class Placement:
    """`workers` replicas of `ranks` processes, each process with `cpus` and `gpus`."""

    workers: int
    ranks: int
    cpus: float
    gpus: float
    processes_per_node: int

    def bundles(self) -> list[dict[str, float]]:
        """Of one worker: itself, or a coordinator and its ranks."""
        process = _bundle(self.cpus, self.gpus)
        return [process] if self.ranks == 1 else [{"CPU": COORDINATOR_CPUS}, *[process] * self.ranks]

    def actor_options(self) -> dict[str, Any]:
        first = self.bundles()[0]
        return {"num_cpus": first["CPU"], "num_gpus": first.get("GPU", 0)}

    def describe(self) -> str:
        kind = "GPU" if self.gpus else "CPU"
        return (
            f"{self.workers} {kind} worker(s)"
            if self.ranks == 1
            else f"{self.workers} group(s) of {self.ranks} {kind} ranks"
        )

    def use_threads(self) -> None:
        """Call in a worker. Ray would give it one thread per reserved CPU and leave the other cores idle."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        torch.set_num_threads(max(1, min(cores // self.processes_per_node, 8 if self.gpus else 32)))


def place(keys: str, workers: int | None, cpus: float, gpus: float | None, wait_s: float, ranks: int = 1) -> Placement:
    """Fill in what is unset: a GPU each if there are any, and a process per GPU or else per node.

    With `wait_s`, wait that long for an autoscaler or another job. `keys` names the settings in an error.
    """
    nodes: list[dict[str, Any]] = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    slots = [int(min(node.get(name, 0) / amount for name, amount in _bundle(cpus, gpus).items())) for node in nodes]
    usable_nodes = sum(count > 0 for count in slots)
    workers = workers or max(1, (sum(slots) if gpus else usable_nodes) // ranks)
    placement = Placement(workers, ranks, cpus, gpus, math.ceil(workers * ranks / max(usable_nodes, 1)))

    wanted = f"{keys}: {workers * ranks} x ({cpus:g} CPU, {gpus:g} GPU)"
    if workers * ranks > sum(slots) and not wait_s:
        cpu_total, gpu_total = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
        raise UserError(f"{wanted} does not fit the cluster's {cpu_total:g} CPU and {gpu_total:g} GPU")
    reservation = placement_group(placement.bundles() * workers)
    try:
        if not reservation.wait(seconds := wait_s or _BUSY_WAIT_S):
            raise UserError(f"{wanted} did not become free in {seconds:g} s; wait_s sets how long to wait")
    finally:
        remove_placement_group(reservation)
    return placement


def _bundle(cpus: float, gpus: float) -> dict[str, float]:
    return {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
