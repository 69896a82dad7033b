"""Sizing a stage's workers to the cluster, and refusing what it cannot hold."""

import math
import os
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group

from raypruner.errors import UserError

# Workers that have just ended take a moment to hand their resources back.
_BUSY_WAIT_S = 20


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: float
    gpus: float
    workers_per_node: int

    def use_threads(self) -> None:
        """Call in a worker. Ray would give it one thread per reserved CPU and leave the other cores idle."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        torch.set_num_threads(max(1, min(cores // self.workers_per_node, 8 if self.gpus else 32)))


def place(keys: str, workers: int | None, cpus: float, gpus: float | None, wait_s: float) -> Placement:
    """Fill in what is unset: a GPU each if there are any, and a worker per GPU or else per node.

    With `wait_s`, wait that long for an autoscaler or another job. `keys` names the settings in an error.
    """
    nodes: list[dict[str, Any]] = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    bundle = {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}
    slots = [int(min(node.get(name, 0) / amount for name, amount in bundle.items())) for node in nodes]
    usable_nodes = sum(count > 0 for count in slots)
    workers = workers or max(1, sum(slots) if gpus else usable_nodes)

    wanted = f"{keys}: {workers} x ({cpus:g} CPU, {gpus:g} GPU)"
    if workers > sum(slots) and not wait_s:
        cpu_total, gpu_total = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
        raise UserError(f"{wanted} does not fit the cluster's {cpu_total:g} CPU and {gpu_total:g} GPU")
    reservation = placement_group([bundle] * workers)
    try:
        if not reservation.wait(wait_s or _BUSY_WAIT_S):
            raise UserError(
                f"{wanted} did not become free in {wait_s or _BUSY_WAIT_S:g} s; wait_s sets how long to wait"
            )
    finally:
        remove_placement_group(reservation)
    return Placement(workers, cpus, gpus, math.ceil(workers / max(usable_nodes, 1)))
