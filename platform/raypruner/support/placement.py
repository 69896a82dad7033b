"""How many workers a stage has, and what each reserves."""

import os
from dataclasses import dataclass
from typing import Any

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
        """Return the reservations of one worker: itself, or a coordinator and its ranks."""
        process = bundle(self.cpus, self.gpus)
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
        import torch

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        torch.set_num_threads(max(1, min(cores // self.processes_per_node, 8 if self.gpus else 32)))


def bundle(cpus: float, gpus: float) -> dict[str, float]:
    return {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
