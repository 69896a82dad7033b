"""Training samples, and the loaders that pack them into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from raypruner.backbone.torch_engine.hardware import upload
from raypruner.features.store import Features, FeatureStore
from raypruner.heads.light.cues import Cues
from raypruner.heads.light.network import CueBatch
from raypruner.heads.light.scorer import graph_inputs
from raypruner.heads.network import NO_FOLD, Batch
from raypruner.heads.token_head import length_bucket
from raypruner.support.prefetch import map_ahead

_GPU_CACHE_SHARE = 0.6
_REMOTE_CPU_CACHE_BYTES = 2 * 2**30
_READING_THREADS = {"cuda": 4, "cpu": 1}


@dataclass(frozen=True)
class Sample:
    key: str
    labels: np.ndarray
    """True for each line to keep."""
    line_chars: np.ndarray | None = None
    task: str = ""
    cues: tuple[np.ndarray, ...] | None = None
    """What the `cues` of a `per_line` kind of head gave."""
    fold: int = NO_FOLD
    """The member of a line head that does not learn from it."""
    shows_code: bool = False
    by_hindsight: bool = False
    group: str = ""
    """Its repository, or else its task."""
    quoted: np.ndarray | None = None
    """True for each line that the agent quotes or edits later, if that is known."""
    is_labelled: bool = True
    """If this is false, `labels` holds the chances that hindsight gives."""


class CueLoader:
    """Batches for a head without a backbone, whose samples hold all that it reads."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def batches(self, groups: Sequence[Sequence[Sample]]) -> Iterator[CueBatch | None]:
        return (self._pack(group) if group else None for group in groups)

    def _pack(self, samples: Sequence[Sample]) -> CueBatch:
        def tensor(values: ArrayLike) -> Tensor:
            return upload(torch.from_numpy(np.asarray(values)), self._device)

        inputs = graph_inputs(*(Cues(*sample.cues or ()) for sample in samples))
        targets = [[one.labels, one.labels if one.quoted is None else one.quoted] for one in samples]
        return CueBatch(
            inputs={name: tensor(array) for name, array in inputs.items()},
            lengths=tensor([len(sample.labels) for sample in samples]),
            folds=tensor([sample.fold for sample in samples]),
            chars=np.concatenate([np.asarray(sample.line_chars) for sample in samples]),
            targets=tensor(np.concatenate(targets, axis=1)).float(),
            known=tensor([(sample.is_labelled, sample.quoted is not None) for sample in samples]).T,
        )


class BatchLoader:
    """Batches from the feature store, which are cached on the device while there is room, and else streamed."""

    def __init__(self, store: FeatureStore, device: torch.device, cache_gb: float | None) -> None:
        self._store, self._device = store, device
        self._cache: dict[str, tuple[Tensor, Tensor]] = {}
        if cache_gb is not None:
            self._cache_room = cache_gb * 2**30
        elif device.type == "cuda":
            self._cache_room = _GPU_CACHE_SHARE * torch.cuda.mem_get_info(device)[0]
        else:  # for a local store the operating system's file cache does this job, and gives memory back
            self._cache_room = 0 if store.is_local else _REMOTE_CPU_CACHE_BYTES

    def batches(self, groups: Sequence[Sequence[Sample]]) -> Iterator[Batch | None]:
        """Yield one batch for each group, and None for an empty one."""
        missing = [[sample.key for sample in group if sample.key not in self._cache] for group in groups]
        threads = _READING_THREADS[self._device.type]
        for group, keys, read in zip(groups, missing, map_ahead(self._read, missing, threads, threads), strict=True):
            fresh = self._admit(keys, *read) if read else {}
            yield self._pack(group, [fresh.get(s.key) or self._cache[s.key] for s in group]) if group else None

    def _read(self, keys: Sequence[str]) -> tuple[Features, list[int]] | None:
        return self._store.read(keys, pinned=self._device.type == "cuda") if keys else None

    def _admit(self, keys: Sequence[str], features: Features, lengths: list[int]) -> dict[str, tuple[Tensor, Tensor]]:
        moved = (tensor.to(self._device, non_blocking=True) for tensor in (features.hidden, features.token_lines))
        hidden, token_lines = (tensor.split(lengths) for tensor in moved)
        fresh = dict(zip(keys, zip(hidden, token_lines, strict=True), strict=True))
        if features.hidden.nbytes <= self._cache_room:
            self._cache.update(fresh)
            self._cache_room -= features.hidden.nbytes
        return fresh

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
        tables = [(*sample.cues, [sample.fold]) for sample in samples if sample.cues]
        for_lines = (upload(torch.from_numpy(np.concatenate(part)), self._device) for part in zip(*tables, strict=True))
        return Batch(hidden, buckets[owners], line_labels[lines].float(), lengths, lines, *for_lines)
