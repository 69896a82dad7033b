"""Prefill as a Ray Data job: a pool of actors, each with its own backbone replica, takes shards."""

import json
import logging
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from itertools import cycle
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raypruner.backbone.torch_engine.hardware import settle_precision
from raypruner.features.shards import read_shard
from raypruner.support.console import Progress, say
from raypruner.support.errors import UserError, summary
from raypruner.support.placement import Placement
from raypruner.support.storage import SHARED_STORAGE_ADVICE
from raypruner.training.stages import PrefillTask

# An actor that dies this often is not unlucky: it may be out of memory.
_ACTOR_RESTARTS = 5


class PrefillActor:
    def __init__(self, task: PrefillTask) -> None:
        self._task = task
        task.placement.use_threads()

    @cached_property
    def _extractor(self) -> Any:
        # Not in __init__, where Ray would turn a missing model into a dead actor.
        from raypruner.backbone.prompts import PromptBuilder
        from raypruner.cluster.backbone_group import start_backbone
        from raypruner.features.extract import Extractor

        task = self._task
        config = settle_precision(task.backbone, on_gpu=bool(task.placement.gpus))
        prompts = PromptBuilder.load(config, task.context)
        return Extractor(
            config, prompts, lambda: start_backbone(config, task.sharding, task.placement), task.store, task.pooled
        )

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        indices: list[int] = []

        def shards() -> Iterator[list[Any]]:
            for path in self._task.shards[batch["first"][0] : batch["stop"][0]]:
                if not path.is_file():
                    raise UserError(f"storage: a worker cannot see {path}; {SHARED_STORAGE_ADVICE}")
                steps = read_shard(path)
                indices.extend(steps)
                yield list(steps.values())

        try:
            result = {**asdict(self._extractor.extract(shards())), "indices": indices}
        except UserError as error:
            result = {"error": str(error)}
        except OSError as error:
            result = {"error": f"storage: {summary(error)}"}
        return {"result": [json.dumps(result)]}


def prefill(task: PrefillTask, step_count: int) -> tuple[list[str], dict[str, float]]:
    """Return the feature key of each step, by its index, and measures of the work."""
    keys: dict[int, str] = {}
    work: Counter[str] = Counter()
    rank_bytes = 0
    started, progress = time.monotonic(), Progress("prefill", step_count, "steps")
    for result in _results(task):
        if "error" in result:
            raise UserError(result["error"])
        progress.advance(len(result["indices"]))
        keys.update(zip(result.pop("indices"), result.pop("keys"), strict=True))
        rank_bytes = max(rank_bytes, result.pop("rank_weight_bytes"))
        work.update(result)
    stored, seconds = len(keys) - work["computed_steps"], time.monotonic() - started
    say(f"prefill: {len(keys)}/{step_count} steps ({stored} already stored), {seconds:.0f} s")
    measures = {
        **work,
        "rank_weight_bytes": rank_bytes,
        "seconds": seconds,
        "tokens_per_s": work["forwarded_tokens"] / seconds,
    }
    return [keys[index] for index in range(step_count)], {f"prefill_{name}": value for name, value in measures.items()}


def _results(task: PrefillTask) -> Iterator[dict[str, Any]]:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # The pinned Ray has no other way to bound restarts or to put an actor in a group; 2.64 drops these two.
    warnings.filterwarnings("ignore", "`ray_remote_args")
    placement, count = task.placement, len(task.shards)
    # A GPU worker takes several shards a call, to tokenize the next while it computes one.
    per_call = max(1, min(8, count // (4 * placement.workers))) if placement.gpus else 1
    calls = [{"first": first, "stop": first + per_call} for first in range(0, count, per_call)]
    workers = min(placement.workers, len(calls))
    with _one_group_each(placement, workers) as scheduling:
        results = ray.data.from_items(calls, override_num_blocks=len(calls)).map_batches(
            PrefillActor,
            batch_size=1,
            fn_constructor_args=[task],
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
            max_restarts=_ACTOR_RESTARTS,
            **placement.actor_options(),
            **scheduling,
        )
        try:
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                yield from map(json.loads, batch["result"])
        except ray.exceptions.RayActorError:
            raise UserError(
                "a prefill worker keeps dying, perhaps out of memory; see sharding.ranks and pass_tokens"
            ) from None


@contextmanager
def _one_group_each(placement: Placement, workers: int) -> Iterator[dict[str, Any]]:
    """The driver owns the placement groups, so an actor that restarts finds its ranks' places free."""
    groups = [placement_group(placement.bundles()) for _ in range(workers if placement.ranks > 1 else 0)]
    strategies = cycle([PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=0) for group in groups])
    try:
        yield {"ray_remote_args_fn": lambda: {"scheduling_strategy": next(strategies)}} if groups else {}
    finally:
        for group in groups:
            remove_placement_group(group)
