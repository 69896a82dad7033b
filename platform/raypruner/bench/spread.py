"""Running the episodes that are left, a few at a time, on any node of the cluster."""

from collections import deque
from typing import Any

import ray

from raypruner.baselines import NEEDS_FOCUS
from raypruner.bench.arms import Arm
from raypruner.bench.episode import CRASHED, Episode, Result, play
from raypruner.bench.pruners import Pruners
from raypruner.bench.remote import Budget
from raypruner.bench.results import Results
from raypruner.bench.settings import BenchSettings
from raypruner.bench.tasks import Benchmark, Task
from raypruner.support.console import say
from raypruner.support.errors import UserError

# So many from the start, and it is the set-up that is wrong.
_MOST_FIRST_CRASHES = 8
# An agent mostly waits for its model. A retry would pay for its calls twice, unseen.
_play = ray.remote(num_cpus=0.1, max_retries=0, scheduling_strategy="SPREAD")(play)


def run_episodes(benchmark: Benchmark, settings: BenchSettings, results: Results, api_key: str) -> None:
    waiting, budget = deque(results.to_run()), Budget.of(settings.token_budget)
    pruners, total = Pruners(list({arm.folder: arm for arm, _ in waiting}.values()), settings), len(waiting)
    running: dict[Any, tuple[Arm, Task]] = {}
    statuses: list[str] = []
    while running or (waiting and budget(0)):
        while waiting and len(running) < settings.llm.concurrency and budget(0):
            arm, task = waiting.popleft()
            episode = _episode(benchmark, task, arm, settings, api_key, budget, pruners.client(arm, len(waiting)))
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


def _episode(
    benchmark: Benchmark, task: Task, arm: Arm, settings: BenchSettings, api_key: str, budget: Budget, pruner: Any
) -> Episode:
    llm = settings.llm
    request = {"extra_body": llm.extra} | ({} if llm.temperature is None else {"temperature": llm.temperature})
    connection = {"api_base": llm.url, "api_key": api_key, "timeout": llm.timeout_s, "max_retries": llm.retries}
    # An actor has the target already.
    target = {name: value for name, value in vars(settings.target()).items() if arm.url and value is not None}
    pruning = {"pruner_timing": settings.timing, "pruner_min_chars": settings.min_chars, "pruner_fields": target}
    shared = settings.sandbox, str(llm.model), request, connection, settings.turns, settings.cache, budget
    return Episode(benchmark, task, *shared, pruner, pruning, arm.baseline in NEEDS_FOCUS)
