"""The arms' pruners, in actors that agents on any node can call. They answer as `POST /prune` does."""

import threading
from collections.abc import Sequence
from typing import Any

import ray

from raypruner.bench.arms import Arm
from raypruner.bench.remote import ActorClient, ServerClient
from raypruner.bench.settings import BenchSettings
from raypruner.cluster.resources import Placement, place
from raypruner.evaluation.contenders import baseline_pruner
from raypruner.pruning.protocol import PruneRequest, answer
from raypruner.pruning.pruner import Pruner
from raypruner.support.errors import UserError, summary


@ray.remote(max_restarts=-1, max_task_retries=1)
class PrunerActor:
    def __init__(self, arms: Sequence[Arm], settings: BenchSettings, placement: Placement) -> None:
        self._placement, self._failure = placement, None
        try:
            self._pruners = {arm.folder: (self._load(arm, settings), threading.Lock()) for arm in arms}
        except UserError as error:
            self._failure = str(error)

    @staticmethod
    def _load(arm: Arm, settings: BenchSettings) -> Pruner:
        if arm.head:
            return Pruner.load(arm.head, settings.guards, settings.target())
        return baseline_pruner(str(arm.baseline), settings)

    def failure(self) -> str | None:
        return self._failure

    def prune(self, arm: str, record: dict[str, Any]) -> dict[str, Any]:
        pruner, lock = self._pruners[arm]
        with lock:
            self._placement.use_threads()
            try:
                return answer(pruner, PruneRequest.model_validate(record))
            except Exception as error:
                return {"skipped": "error", "error_msg": summary(error)}


class Pruners:
    def __init__(self, arms: Sequence[Arm], settings: BenchSettings) -> None:
        self._actors: list[Any] = []
        if hosted := [arm for arm in arms if arm.head or arm.baseline]:
            placement = place("replicas, gpus", settings.replicas, 1, settings.gpus, settings.wait_s)
            actor = PrunerActor.options(max_concurrency=16, **placement.actor_options())  # type: ignore[attr-defined]
            self._actors = [actor.remote(hosted, settings, placement) for _ in range(placement.workers)]
        if failure := next(filter(None, ray.get([actor.failure.remote() for actor in self._actors])), None):
            raise UserError(failure)

    def client(self, arm: Arm, number: int) -> ActorClient | ServerClient | None:
        """For the episode of that number."""
        if arm.url:
            return ServerClient.of(arm.url)
        return ActorClient(self._actors[number % len(self._actors)], arm.folder) if arm.head or arm.baseline else None
