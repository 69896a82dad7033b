"""Joining Ray workers into a torch.distributed group that listens on the node's own address only."""

import socket
from datetime import timedelta

import ray
import torch
import torch.distributed as dist

Address = tuple[str, int]
# Ranks wait in a collective while another node still downloads the weights. Ray reports a dead rank at once.
_TIMEOUT = timedelta(hours=3)


class Rendezvous:
    """Rank 0 calls `listen`, and then every rank calls `join` with the address."""

    _descriptor: int | None = None

    def listen(self) -> Address:
        # Left to itself, torch's store listens on every interface.
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        address: Address = listener.getsockname()[:2]
        self._descriptor = listener.detach()
        return address

    def join(self, rank: int, size: int, device: torch.device, address: Address) -> None:
        store = dist.TCPStore(*address, size, rank == 0, _TIMEOUT, master_listen_fd=self._descriptor)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
