"""Sizing a stage's workers to the cluster, and refusing what it cannot hold."""

import math
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from raypruner.support.errors import UserError
from raypruner.support.placement import COORDINATOR_CPUS, Placement, bundle

__all__ = ["COORDINATOR_CPUS", "Placement", "place"]

# Workers that have just ended take a moment to hand their resources back.
_BUSY_WAIT_S = 20


def place(keys: str, workers: int | None, cpus: float, gpus: float | None, wait_s: float, ranks: int = 1) -> Placement:
    """Fill in what is unset: a GPU each if there are any, and a process per GPU or else per node.

    With `wait_s`, wait that long for an autoscaler or another job. `keys` names the settings in an error.
    """
    nodes: list[dict[str, Any]] = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    slots = [int(min(node.get(name, 0) / amount for name, amount in bundle(cpus, gpus).items())) for node in nodes]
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
