"""Running a function on the ranks of a real process group, without Ray."""

import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.multiprocessing import spawn


def on_ranks(function, count, *arguments, backend="gloo"):
    """Each rank's result."""
    with tempfile.TemporaryDirectory() as scratch:
        spawn(_main, (count, backend, scratch, function, arguments), nprocs=count)
        return [torch.load(f"{scratch}/{rank}.pt", weights_only=False) for rank in range(count)]


def _main(rank, count, backend, scratch, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{scratch}/store", timedelta(minutes=3), count, rank)
    torch.save(function(rank, *arguments), f"{scratch}/{rank}.pt")
    dist.destroy_process_group()
