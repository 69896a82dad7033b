"""Replaying the head's forward and backward pass as a CUDA graph: launching it takes longer than running it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from raypruner.heads.network import Batch

Backward = Callable[[Batch, int], Tensor]
"""Sets the gradients of the summed loss of a batch's first so many samples, and returns that loss."""

_SIZES_PER_DOUBLING = 8


class GraphedBackward:
    """A graph has one size, so a batch is copied into the next of a few. The spare rows form a sample with no loss."""

    def __init__(self) -> None:
        self._graphs: dict[tuple[int, int], tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}
        self._stream, self._memory = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, backward: Backward, batch: Batch, samples: int) -> Tensor:
        """Always with the same `backward`. Holding on to it would tie the trainer and its GPU memory into a cycle."""
        tokens = len(batch.hidden)
        stride = max(64, 2 ** (tokens.bit_length() - 1) // _SIZES_PER_DOUBLING)
        rows = (tokens // stride + 1) * stride
        if (rows, samples) not in self._graphs:
            self._graphs[rows, samples] = self._capture(backward, batch, rows, samples)
        graph, inputs, loss = self._graphs[rows, samples]
        inputs.hidden[:tokens], inputs.buckets[:tokens], inputs.labels[:tokens] = (
            batch.hidden,
            batch.buckets,
            batch.labels,
        )
        inputs.lengths[:samples] = batch.lengths
        inputs.lengths[samples:].fill_(rows - tokens)
        graph.replay()
        return loss

    def _capture(
        self, backward: Backward, like: Batch, rows: int, samples: int
    ) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor]:
        hidden, buckets, labels = (x.new_zeros(rows, *x.shape[1:]) for x in (like.hidden, like.buckets, like.labels))
        inputs = Batch(hidden, buckets, labels, like.lengths.new_ones(samples + 1), like.lines[:0].clone())
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if not self._graphs:  # libraries set themselves up on first use, which cannot be captured
                with torch.random.fork_rng([hidden.device]):
                    backward(like, samples)
            # Not torch.cuda.graph, which empties the allocators each time. Reading threads may allocate meanwhile.
            with _no_garbage_collection():
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                loss = backward(inputs, samples)
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return graph, inputs, loss


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an old graph would spoil the one that is being captured."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
