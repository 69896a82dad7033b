"""Joining Ray workers into a torch.distributed group that listens on the node's own address only."""

import socket
from collections.abc import Callable
from datetime import timedelta

import ray
import torch
import torch.distributed as dist

Address = tuple[str, int]
_TIMEOUT = timedelta(minutes=30)


def join_group(rank: int, size: int, device: torch.device, share: Callable[[Address | None], Address]) -> None:
    """`share` gives every rank what rank 0 passed to it."""
    descriptor, address = None, None
    if rank == 0:
        # Left to itself, torch's store listens on every interface.
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        address = listener.getsockname()[:2]
        descriptor = listener.detach()
    host, port = share(address)
    store = dist.TCPStore(host, port, size, rank == 0, _TIMEOUT, master_listen_fd=descriptor)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
