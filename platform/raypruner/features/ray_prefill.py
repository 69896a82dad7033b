"""Prefill as a Ray Data job: a pool of actors, each with its own backbone, takes shards."""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ray

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.cluster.resources import Placement
from raypruner.console import say
from raypruner.errors import UserError
from raypruner.features.shards import read_shard
from raypruner.features.store import FeatureStore

_PROGRESS_EVERY_S = 5


class PrefillActor:
    def __init__(
        self,
        backbone: BackboneConfig,
        context: ContextConfig,
        store: FeatureStore,
        placement: Placement,
        pass_tokens: int | None,
    ) -> None:
        self._backbone, self._context, self._store, self._pass_tokens = backbone, context, store, pass_tokens
        placement.use_threads()

    @cached_property
    def _extractor(self) -> Any:
        # Not in __init__, where Ray would turn a missing model into a dead actor.
        from raypruner.backbone.loading import load_model
        from raypruner.backbone.prefill import Backbone
        from raypruner.backbone.prompts import PromptBuilder
        from raypruner.features.extract import Extractor
        from raypruner.hardware import compute_dtype, default_device

        device = default_device()
        precision: Any = str(compute_dtype(self._backbone.precision, device)).removeprefix("torch.")
        config = replace(self._backbone, precision=precision)
        prompts = PromptBuilder.load(config, self._context)
        return Extractor(config, prompts, lambda: Backbone(load_model(config, device), self._pass_tokens), self._store)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        indices: list[int] = []

        def shards() -> Iterator[list[Any]]:
            for path in map(Path, json.loads(batch["shards"][0])):
                if not path.exists():
                    raise UserError(f"storage: a worker cannot see {path.parent}; every node must share it")
                steps = read_shard(path)
                indices.extend(steps)
                yield list(steps.values())

        try:
            result = {**asdict(self._extractor.extract(shards())), "indices": indices}
        except UserError as error:
            result = {"error": str(error)}
        return {"result": [json.dumps(result)]}


def prefill(
    shards: Sequence[Path], step_count: int, placement: Placement, **actor_settings: Any
) -> tuple[list[str], dict[str, float]]:
    """The feature key of each step, by its index, and measures of the work."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # A GPU worker takes several shards a call, to tokenize the next while it computes one.
    per_call = max(1, min(8, len(shards) // (4 * placement.workers))) if placement.gpus else 1
    calls = [json.dumps(list(map(str, shards[i : i + per_call]))) for i in range(0, len(shards), per_call)]
    results = ray.data.from_items([{"shards": call} for call in calls], override_num_blocks=len(calls)).map_batches(
        PrefillActor,
        batch_size=1,
        fn_constructor_kwargs={"placement": placement, **actor_settings},
        compute=ray.data.ActorPoolStrategy(size=min(placement.workers, len(calls)), max_tasks_in_flight_per_actor=2),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
    )

    keys: dict[int, str] = {}
    work: Counter[str] = Counter()
    started = shown = time.monotonic()
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for result in map(json.loads, batch["result"]):
            if "error" in result:
                raise UserError(result["error"])
            keys.update(zip(result.pop("indices"), result.pop("keys"), strict=True))
            work.update(result)
        if len(keys) == step_count or time.monotonic() - shown > _PROGRESS_EVERY_S:
            shown = time.monotonic()
            stored = len(keys) - work["computed_steps"]
            say(f"prefill: {len(keys)}/{step_count} steps ({stored} already stored), {shown - started:.0f} s")
    seconds = time.monotonic() - started
    measures = {**work, "seconds": seconds, "tokens_per_s": work["forwarded_tokens"] / seconds}
    return [keys[index] for index in range(step_count)], {f"prefill_{name}": value for name, value in measures.items()}
