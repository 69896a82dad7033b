"""Running a benchmark's episodes on Ray, a few at a time, with the pruners in actors that any node can call."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import ray

from raypruner.bench.arms import Arm
from raypruner.bench.episode import CRASHED, Result, play
from raypruner.bench.job import episode_for
from raypruner.bench.results import Results
from raypruner.bench.settings import BenchSettings
from raypruner.bench.tasks import Benchmark, Task
from raypruner.cluster.bench_handles import ActorClient, Budget, ServerClient
from raypruner.cluster.resources import Placement, place
from raypruner.evaluation.contenders import baseline_pruner
from raypruner.pruning.protocol import PruneRequest, answer
from raypruner.pruning.pruner import Pruner
from raypruner.support.console import say
from raypruner.support.errors import UserError, summary

# So many from the start, and it is the set-up that is wrong.
_MOST_FIRST_CRASHES = 8
# An agent mostly waits for its model. A retry would pay for its calls twice, unseen.
_play = ray.remote(num_cpus=0.1, max_retries=0, scheduling_strategy="SPREAD")(play)


@ray.remote(max_restarts=-1, max_task_retries=1)
class PrunerActor:
    """Holds the arms' pruners, and answers as `POST /prune` does."""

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
        """Return the arm's pruner for the episode of that number."""
        if arm.url:
            return ServerClient.of(arm.url)
        return ActorClient(self._actors[number % len(self._actors)], arm.folder) if arm.head or arm.baseline else None


def run_episodes(benchmark: Benchmark, settings: BenchSettings, results: Results, api_key: str) -> None:
    waiting, budget = deque(results.to_run()), Budget.of(settings.token_budget)
    pruners, total = Pruners(list({arm.folder: arm for arm, _ in waiting}.values()), settings), len(waiting)
    running: dict[Any, tuple[Arm, Task]] = {}
    statuses: list[str] = []
    while running or (waiting and budget(0)):
        while waiting and len(running) < settings.llm.concurrency and budget(0):
            arm, task = waiting.popleft()
            episode = episode_for(benchmark, task, arm, settings, api_key, budget, pruners.client(arm, len(waiting)))
            running[_play.remote(episode)] = arm, task
        [finished], _ = ray.wait(list(running))
        arm, task = running.pop(finished)
        if not (ending := _ending(finished)):
            continue
        results.save(arm, task, *ending)
        statuses.append((result := ending[0]).status)
        say(f"{len(statuses)}/{total} {task.id}, {arm.name}: {result.status}{f': {result.error}' * bool(result.error)}")
        # Not on a rerun, whose first tasks are those that crashed before.
        if statuses == [CRASHED] * _MOST_FIRST_CRASHES and total == results.size():
            raise UserError(f"the first {_MOST_FIRST_CRASHES} tasks crashed, the last with {result.error}")
    if len(statuses) < total:
        say(f"token_budget is spent, with {total - len(statuses)} runs left; the same command goes on")


def _ending(finished: Any) -> tuple[Result, dict[str, Any]] | None:
    try:
        return ray.get(finished)
    except ray.exceptions.RayError as error:
        return Result(status=CRASHED, error=f"its worker failed ({type(error).__name__})"), {}
