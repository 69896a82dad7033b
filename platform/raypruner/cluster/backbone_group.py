"""One backbone replica as a Ray placement group of ranks. Ray Data's actors and Serve's replicas both use it."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import get_current_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from torch import Tensor

from raypruner.backbone.config import BackboneConfig, ShardingConfig
from raypruner.backbone.engine import Engine, ShouldStop, load_engine, load_vllm, never
from raypruner.backbone.prompts import Prompt
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.backbone.tree import partition, partition_by_run
from raypruner.cluster.process_group import Address, Rendezvous
from raypruner.cluster.resources import Placement
from raypruner.support.errors import UserError, summary

logger = logging.getLogger(__name__)
_ATTEMPTS = 3
_POLL_S = 0.05


def start_backbone(
    backbone: BackboneConfig, sharding: ShardingConfig, placement: Placement, cache_mb: float = 0, ray_group: Any = None
) -> Engine:
    """Start an engine here, or on the ranks of this actor's placement group. Each process caches `cache_mb`.

    Ray tells only the actor's own thread of its group, so any other thread must be given it.
    """
    if sharding.ranks == 1:
        return load_engine(backbone, sharding.pass_tokens, cache_mb)
    ray_group = ray_group or get_current_placement_group()
    if backbone.engine == "vllm":
        # vLLM makes Ray actors only of ranks that have a GPU.
        return load_vllm(backbone, sharding, cache_mb, ray_group if placement.gpus else None)
    return BackboneGroup(backbone, sharding, placement, cache_mb, ray_group)


@ray.remote(concurrency_groups={"control": 1})  # type: ignore[call-overload]
class BackboneRank:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._rendezvous, self._stopped_call = placement, Rendezvous(), 0

    @ray.method(concurrency_group="control")
    def stop(self, call: int) -> None:
        """Stop that call of `features`. Cancelling a task that has not begun would leave the other ranks waiting."""
        self._stopped_call = call

    def listen(self) -> Address:
        return self._rendezvous.listen()

    def load(
        self, backbone: BackboneConfig, sharding: ShardingConfig, cache_mb: float, rank: int, address: Address
    ) -> int:
        from raypruner.backbone.torch_engine.sharding import ShardedBackbone, load_shard

        self._placement.use_threads()
        device = default_device()
        self._rendezvous.join(rank, sharding.ranks, device, address)
        self._backbone = ShardedBackbone(load_shard(backbone, sharding, device), sharding.pass_tokens, cache_mb)
        return self._backbone.rank_weight_bytes

    def features(self, prompts: list[Prompt], call: int) -> tuple[dict[int, Any] | None, int, int]:
        """Return the features as arrays, which Ray passes without copying, or None if the call was stopped."""
        forwarded, reused = self._backbone.forwarded_tokens, self._backbone.reused_tokens
        try:
            found = self._backbone.features(prompts, lambda: self._stopped_call >= call)
            arrays = {index: hidden.view(torch.int16).cpu().numpy() for index, hidden in found}
        except TimeoutError:
            arrays = None
        return arrays, self._backbone.forwarded_tokens - forwarded, self._backbone.reused_tokens - reused


class BackboneGroup:
    """Runs in the first bundle of a placement group, and puts a rank in each of the others."""

    device = torch.device("cpu")
    has_failed = False  # ranks that fail start again

    def __init__(
        self, backbone: BackboneConfig, sharding: ShardingConfig, placement: Placement, cache_mb: float, bundles: Any
    ) -> None:
        self._backbone, self._sharding, self._placement, self._cache_mb = backbone, sharding, placement, cache_mb
        self._bundles = bundles
        self._ranks: list[Any] = []
        self.forwarded_tokens = self.reused_tokens = self.rank_weight_bytes = self._calls = 0
        self.features([])

    def features(self, prompts: Sequence[Prompt], should_stop: ShouldStop = never) -> Iterator[tuple[int, Tensor]]:
        if self._cache_mb and any(prompt.marks for prompt in prompts):
            parts = partition_by_run([prompt.run for prompt in prompts], self._sharding.ranks)
        else:
            parts = partition([prompt.tokens() for prompt in prompts], self._sharding.ranks)
        results = self._with_restarts([[prompts[index] for index in part] for part in parts], should_stop)
        self.forwarded_tokens += sum(forwarded for _, forwarded, _ in results)
        self.reused_tokens += sum(reused for _, _, reused in results)
        if any(arrays is None for arrays, *_ in results):
            raise TimeoutError
        return (
            (part[place], torch.tensor(array).view(torch.bfloat16))
            for part, (arrays, *_) in zip(parts, results, strict=True)
            for place, array in arrays.items()
        )

    def _with_restarts(self, parts: list[list[Prompt]], should_stop: ShouldStop) -> list[Any]:
        for _ in range(_ATTEMPTS):
            try:
                self._start_if_down()
                self._calls += 1
                calls = [rank.features.remote(part, self._calls) for rank, part in zip(self._ranks, parts, strict=True)]
                return self._gather(calls, should_stop)
            except RayError as error:
                # The others would wait for the failed rank in their next collective.
                for rank in self._ranks:
                    ray.kill(rank)
                self._ranks = []
                failure = error.cause if isinstance(error, RayTaskError) else error
                if isinstance(failure, UserError):
                    raise failure from None
                logger.warning("a rank failed, so its group starts again: %s", summary(failure))
        raise UserError(f"the backbone's ranks failed {_ATTEMPTS} times in a row: {summary(failure)}")

    def _start_if_down(self) -> None:
        if self._ranks:
            return
        for number in range(self._sharding.ranks):
            strategy = PlacementGroupSchedulingStrategy(self._bundles, placement_group_bundle_index=1 + number)
            options = {
                "num_cpus": self._placement.cpus,
                "num_gpus": self._placement.gpus,
                "scheduling_strategy": strategy,
            }
            self._ranks.append(BackboneRank.options(**options).remote(self._placement))  # type: ignore[attr-defined]
        address = ray.get(self._ranks[0].listen.remote())
        settings = self._backbone, self._sharding, self._cache_mb
        loads = [rank.load.remote(*settings, number, address) for number, rank in enumerate(self._ranks)]
        self.rank_weight_bytes = max(self._gather(loads, never))

    def _gather(self, calls: list[Any], should_stop: ShouldStop) -> list[Any]:
        """Wait for all the calls, and fail as soon as one does."""
        pending = calls
        while pending:
            if should_stop():
                for rank in self._ranks:
                    rank.stop.remote(self._calls)
                should_stop = never
            done, pending = ray.wait(pending, timeout=_POLL_S)
            ray.get(done)
        return ray.get(calls)
