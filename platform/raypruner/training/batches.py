"""Packed batches from the feature store: cached on the device while there is room, else streamed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from raypruner.features.store import FeatureStore
from raypruner.hardware import upload
from raypruner.prefetch import map_ahead
from raypruner.pruning.head import length_bucket

_GPU_CACHE_SHARE = 0.6
_READING_THREADS = {"cuda": 8, "cpu": 1}
_READ_AHEAD = {"cuda": 64, "cpu": 4}


@dataclass(frozen=True)
class Sample:
    key: str
    labels: np.ndarray
    """True for each line to keep."""


@dataclass(frozen=True)
class Batch:
    """Samples end to end, with no padding."""

    hidden: Tensor
    buckets: Tensor
    labels: Tensor
    lengths: Tensor
    lines: Tensor
    """Each token's line, counted on through the batch."""


class BatchLoader:
    def __init__(self, store: FeatureStore, device: torch.device, cache_gb: float | None) -> None:
        self._store, self._device = store, device
        self._cache: dict[str, tuple[Tensor, Tensor]] = {}
        # On a CPU the operating system's file cache already does this job, and gives memory back.
        automatic = _GPU_CACHE_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        self._cache_room = automatic if cache_gb is None else cache_gb * 2**30

    def batches(self, groups: Sequence[Sequence[Sample]]) -> Iterator[Batch | None]:
        """One batch for each group, and None for an empty one."""
        keys = [sample.key for group in groups for sample in group]
        cached = set(self._cache)
        kind = self._device.type
        reads = map_ahead(self._read, [k for k in keys if k not in cached], _READING_THREADS[kind], _READ_AHEAD[kind])
        features = (self._cache[key] if key in cached else self._admit(key, *next(reads)) for key in keys)
        for group in groups:
            yield self._pack(group, list(islice(features, len(group)))) if group else None

    def _read(self, key: str) -> tuple[Tensor, Tensor]:
        features = self._store.read(key)
        if self._device.type == "cuda":
            return features.hidden.pin_memory(), features.token_lines.pin_memory()
        return features.hidden.clone(), features.token_lines.clone()  # lets go of the file's mapping

    def _admit(self, key: str, hidden: Tensor, token_lines: Tensor) -> tuple[Tensor, Tensor]:
        moved = hidden.to(self._device, non_blocking=True), token_lines.to(self._device, non_blocking=True)
        if hidden.nbytes <= self._cache_room:
            self._cache[key] = moved
            self._cache_room -= hidden.nbytes
        return moved

    def _pack(self, samples: Sequence[Sample], features: Sequence[tuple[Tensor, Tensor]]) -> Batch:
        hidden, token_lines = (torch.cat(column) for column in zip(*features, strict=True))
        line_counts = np.array([len(sample.labels) for sample in samples])
        per_sample = [
            [len(lines) for _, lines in features],
            line_counts.cumsum() - line_counts,
            [length_bucket(count) for count in line_counts],
        ]
        lengths, first_lines, buckets = upload(torch.from_numpy(np.array(per_sample)), self._device)
        line_labels = upload(torch.from_numpy(np.concatenate([sample.labels for sample in samples])), self._device)
        owners = torch.repeat_interleave(lengths, output_size=len(hidden))
        lines = token_lines + first_lines[owners]
        return Batch(hidden, buckets[owners], line_labels[lines].float(), lengths, lines)
