"""Running a benchmark's episodes on Ray, a few at a time, with the pruners in actors that any node can call."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray

from raypruner.bench.episode import CRASHED, Result, play
from raypruner.bench.job import episode_for
from raypruner.bench.results import Arm, Results
from raypruner.bench.settings import BenchSettings
from raypruner.bench.tasks import Benchmark, Task
from raypruner.client.http import Answer, Client, Record
from raypruner.cluster.resources import Placement, place
from raypruner.evaluation.contenders import baseline_pruner
from raypruner.pruning.protocol import PruneRequest, answer
from raypruner.pruning.pruner import Pruner
from raypruner.support.addresses import KEY_VARIABLE
from raypruner.support.console import say
from raypruner.support.errors import UserError, summary

# A benchmark would rather wait than leave an output whole.
_TIMEOUT_S = 3600
# So many from the start, and it is the set-up that is wrong.
_MOST_FIRST_CRASHES = 8
# An agent mostly waits for its model. A retry would pay for its calls twice, unseen.
_play = ray.remote(num_cpus=0.1, max_retries=0, scheduling_strategy="SPREAD")(play)


@dataclass(frozen=True)
class ActorClient:
    actor: Any
    arm: str

    def prune(self, output: str, tool_call: Record, history: Sequence[Record] = (), **fields: Any) -> Answer:
        """Its seconds leave out the wait behind other agents. If the actor is lost, the task crashes."""
        record = {"history": history, "tool_call": tool_call, "tool_response": output, **fields}
        found = ray.get(self.actor.prune.remote(self.arm, record))
        seconds = found.get("latency_ms", 0) / 1000
        return Answer(found.get("pruned_code", output), found["skipped"], found["error_msg"], seconds)


@dataclass(frozen=True)
class ServerClient:
    url: str
    key: str | None = field(repr=False)

    def prune(self, *arguments: Any, **fields: Any) -> Answer:
        with Client(self.url, self.key, timeout=_TIMEOUT_S) as client:
            return client.prune(*arguments, **fields)


@ray.remote(num_cpus=0)
class TokenCounter:
    def __init__(self, tokens: int) -> None:
        self._left = tokens

    def spend(self, tokens: int) -> bool:
        self._left -= tokens
        return self._left > 0


def _spend(counter: Any | None, tokens: int) -> bool:
    """Spend the tokens, and return whether any are left."""
    return counter is None or bool(ray.get(counter.spend.remote(tokens)))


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
            return ServerClient(arm.url, os.environ.get(KEY_VARIABLE))
        return ActorClient(self._actors[number % len(self._actors)], arm.folder) if arm.head or arm.baseline else None


def run_episodes(benchmark: Benchmark, settings: BenchSettings, results: Results, api_key: str) -> None:
    counter = settings.token_budget and TokenCounter.remote(settings.token_budget)  # type: ignore[attr-defined]
    waiting, budget = deque(results.to_run()), partial(_spend, counter)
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
