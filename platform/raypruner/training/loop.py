"""The training loop, on one process or on every rank of a torch.distributed group."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from raypruner.backbone.torch_engine.hardware import compute_dtype
from raypruner.features.store import FeatureStore
from raypruner.heads.config import HeadConfig
from raypruner.heads.metrics import Ranking
from raypruner.support.errors import UserError
from raypruner.training.batches import BatchLoader, CueLoader, Sample
from raypruner.training.config import TrainConfig
from raypruner.training.graphs import GraphedBackward
from raypruner.training.losses import sample_losses

# A light head trains for few epochs. On little data it takes smaller batches, so that an epoch has this many steps.
_FEWEST_STEPS = 64


def rate_at(step: int, total_steps: int, config: TrainConfig) -> float:
    """Linear warm-up, then a cosine that ends on the final rate at the last step. Steps count from 0."""
    warmup = int(config.warmup_fraction * total_steps)
    if step < warmup:
        return config.learning_rate * (step + 1) / warmup
    cosine = (1 + math.cos(math.pi * (step - warmup) / max(total_steps - warmup - 1, 1))) / 2
    return config.learning_rate * (config.final_rate_fraction + (1 - config.final_rate_fraction) * cosine)


def _hidden_states(store: FeatureStore, sample: Sample) -> Tensor:
    return store.read([sample.key])[0].hidden


class Trainer:
    def __init__(
        self,
        store: FeatureStore,
        samples: Sequence[Sample],
        head_config: HeadConfig,
        config: TrainConfig,
        device: torch.device,
    ) -> None:
        self._samples, self._head_config, self._config, self._device = samples, head_config, config, device
        self._rank, self._ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self._bfloat16 = compute_dtype(config.precision, device) == torch.bfloat16
        self._batch_size = config.batch_size

        torch.manual_seed(config.seed)
        head_class = head_config.head_class()
        if head_config.reads_backbone:
            self._loader: BatchLoader | CueLoader = BatchLoader(store, device, config.cache_gb)
            head = head_class.untrained(head_config, [partial(_hidden_states, store, sample) for sample in samples])
        else:
            self._loader = CueLoader(device)
            self._batch_size = min(config.batch_size, max(len(samples) // _FEWEST_STEPS, 1))
            head = head_class.network()(head_config, [s.cues for s in samples], [s.group for s in samples])
        # Each kind of network takes the batches of its own loader.
        self.head: Any = head.to(device)
        labels = [sample.labels for sample in samples if sample.is_labelled]
        keep_rate = sum(int(row.sum()) for row in labels) / sum(map(len, labels))
        self._loss = partial(sample_losses, config.loss, keep_rate=keep_rate)
        parameters = list(self.head.parameters())
        self._optimizer = torch.optim.AdamW(parameters, weight_decay=config.weight_decay, fused=True)
        # One buffer behind all gradients: one call zeroes, sums over ranks or clips them.
        self._gradients = torch.zeros(sum(p.numel() for p in parameters), device=device)
        for parameter, part in zip(parameters, self._gradients.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        self._graphs = GraphedBackward() if device.type == "cuda" and not head_config.per_line else None

        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self.best_line_scores = torch.empty(0)

    @property
    def leads(self) -> bool:
        return self._rank == 0

    def fit(self, validation: Sequence[Sample]) -> Iterator[dict[str, float]]:
        """Run the epochs that are left, yielding each one's metrics. The `best_*` attributes follow `select_by`."""
        for epoch in range(len(self.history), self._config.epochs):
            metrics = {"epoch": epoch + 1, **self.train_epoch(epoch)}
            scores, loss = self.predict(validation)
            measures = {"loss": loss, **self._measure(validation, scores)}
            self.history.append(metrics | {f"val_{name}": value for name, value in measures.items()})
            if best_scores(self.history, self._config)["best_epoch"] == epoch + 1:
                self.best_weights = {name: weight.cpu().clone() for name, weight in self.head.state_dict().items()}
                self.best_line_scores = torch.from_numpy(scores)
            yield self.history[-1]

    def train_epoch(self, epoch: int) -> dict[str, float]:
        config, started = self._config, time.perf_counter()
        # The order is the same on every rank, and dropout is not. Neither depends on earlier epochs.
        order = np.random.default_rng([config.seed, epoch]).permutation(len(self._samples))
        torch.manual_seed(int(np.random.default_rng([config.seed, epoch, self._rank + 1]).integers(2**62)))
        steps = self._in_batches([self._samples[index] for index in order])
        totals = torch.zeros(2, device=self._device, dtype=torch.float64)
        tokens = 0
        self.head.train()
        for number, batch in enumerate(self._loader.batches([step[self._rank :: self._ranks] for step in steps])):
            if batch is None:
                self._gradients.zero_()
            else:
                backward: Any = partial(self._graphs, self._backward) if self._graphs else self._backward
                totals[0] += backward(batch, len(batch.lengths))
                tokens += batch.rows
            self._sum_over_ranks(self._gradients).div_(len(steps[number]))
            self._gradients.mul_((config.gradient_clip / (self._gradients.norm() + 1e-6)).clamp(max=1))
            rate = rate_at(epoch * len(steps) + number, config.epochs * len(steps), config)
            self._optimizer.param_groups[0]["lr"] = rate
            self._optimizer.step()
        totals[1] = tokens
        loss_sum, all_tokens = self._sum_over_ranks(totals).tolist()
        if not math.isfinite(loss_sum):
            raise UserError(f"train.learning_rate: the loss is not finite in epoch {epoch + 1}; lower the rate")
        return {
            "train_loss": loss_sum / len(self._samples),
            "learning_rate": rate,
            "train_tokens_per_s": all_tokens / (time.perf_counter() - started),
        }

    @torch.no_grad()
    def predict(self, samples: Sequence[Sample]) -> tuple[np.ndarray, float]:
        """Return the score of each line, as `Network.predict` gives them, and the mean loss."""
        self.head.eval()
        mine = list(enumerate(self._in_batches(samples)))[self._rank :: self._ranks]
        results: list[Any] = []
        for (number, group), batch in zip(mine, self._loader.batches([group for _, group in mine]), strict=True):
            assert batch is not None
            with self._autocast():
                found = self.head.predict(batch, sum(len(sample.labels) for sample in group), self._loss)
            results.append((number, *(tensor.cpu().numpy() for tensor in found)))
        if self._ranks > 1:
            gathered: list[Any] = [None] * self._ranks
            dist.all_gather_object(gathered, results)
            results = [result for part in gathered for result in part]
        _, scores, losses = zip(*sorted(results, key=lambda result: result[0]), strict=True)
        return np.concatenate(scores, axis=1), float(np.concatenate(losses).mean())

    def saved_weights(self, validation: Sequence[Sample]) -> dict[str, np.ndarray]:
        """Return the best epoch's weights in the form that its kind of head is saved in."""
        best = copy.deepcopy(self.head).eval()
        best.load_state_dict(self.best_weights)
        return dict(best.saved_weights(self._loader.batches(self._in_batches(validation))))

    def _measure(self, samples: Sequence[Sample], scores: np.ndarray) -> dict[str, float]:
        """Measure the scores. The names of those with the agent's replies begin with `next_`."""
        known = [sample.line_chars for sample in samples if sample.line_chars is not None]
        labels, chars = np.concatenate([sample.labels for sample in samples]), np.concatenate(known) if known else None
        config, measures = self._head_config, dict[str, float]()
        for prefix, row in zip(("", "next_"), scores, strict=False):
            ranking = Ranking(row, labels, chars)
            found = ranking.measures(ranking.threshold_for(config.recall) if config.recall else config.threshold)
            measures |= {prefix + name: value for name, value in found.items()}
        return measures

    def state_dict(self) -> dict[str, Any]:
        """Return all that is needed to go on after the last finished epoch."""
        return {
            "head": self.head.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "history": self.history,
            "best_weights": self.best_weights,
            "best_line_scores": self.best_line_scores,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.head.load_state_dict(state["head"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.history, self.best_weights = state["history"], state["best_weights"]
        self.best_line_scores = state["best_line_scores"]

    def _in_batches(self, samples: Sequence[Sample]) -> list[Sequence[Sample]]:
        size = self._batch_size
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _backward(self, batch: Any, samples: int) -> Tensor:
        self._gradients.zero_()
        with self._autocast():
            loss: Tensor = self.head.losses(batch, self._loss)[:samples].sum()
        loss.backward()
        return loss.detach()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16, cache_enabled=False)

    def _sum_over_ranks(self, tensor: Tensor) -> Tensor:
        if self._ranks > 1:
            dist.all_reduce(tensor)
        return tensor


def best_scores(history: Sequence[dict[str, float]], config: TrainConfig) -> dict[str, float]:
    """Return the epoch to save, and its validation scores."""
    key = "epoch" if config.select_by == "last" else f"val_{config.select_by}"
    best = max(history, key=lambda metrics: metrics.get(key, 0))
    scores = {name.removeprefix("val_"): value for name, value in best.items() if name.startswith("val_")}
    return {"best_epoch": best["epoch"], **scores}
