"""The pruners under test, which are the arms, and a result and a trajectory for each task in each arm."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from raypruner.bench.episode import CRASHED, Result
from raypruner.bench.settings import BenchSettings
from raypruner.bench.tasks import Task
from raypruner.client.control import ask
from raypruner.evaluation.contenders import check_baselines
from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.workers.heads import NamedHead
from raypruner.support.digest import digest
from raypruner.support.errors import UserError, first_problem, redact
from raypruner.support.storage import Location, read_if_present, write_private

NO_PRUNING = "none"


@dataclass(frozen=True)
class Arm:
    name: str
    folder: str
    """The folder for its results is named by all that decides them."""
    head: SavedHead | None = field(default=None, repr=False)
    baseline: str | None = None
    url: str | None = None
    """The address of a running `raypruner serve`."""


def load_arms(settings: BenchSettings, heads: Sequence[str | None], baselines: Sequence[str]) -> list[Arm]:
    """The first arm is the one without pruning."""
    check_baselines(baselines)
    return [Arm(NO_PRUNING, NO_PRUNING), *_pruning_arms(settings, heads, baselines)]


def _pruning_arms(settings: BenchSettings, heads: Sequence[str | None], baselines: Sequence[str]) -> Iterator[Arm]:
    def folder(name: str, *identity: object) -> str:
        shared = settings.model_dump(include={"timing", "min_chars", "guards", "budget"}, exclude_defaults=True)
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[-40:].strip('-')}-{digest(shared, *identity)[:8]}"

    for name in dict.fromkeys(baselines):
        if name != NO_PRUNING:
            own = settings.baseline.model_dump(include={name}, exclude_defaults=True)
            yield Arm(name, folder(name, own), baseline=name)
    for reference in dict.fromkeys(heads):
        name, target = redact(reference or "default"), (settings.threshold, settings.recall)
        if reference and reference.startswith(("http://", "https://")):
            yield Arm(name, folder("served", ask(reference, "GET", "/raypruner/head")["id"], target), url=reference)
        else:
            head = NamedHead.load(settings.model_copy(update={"head": reference}))
            yield Arm(name, folder(name, head.id, target), head.saved)


class Results:
    def __init__(self, folder: Location, arms: Sequence[Arm], tasks: Sequence[Task]) -> None:
        self.folder, self.arms, self._all_tasks = folder, arms, tasks
        self._names = {task.id: f"{task.id}.{task.digest()}.json" for task in tasks}
        self._found = {(arm.folder, task.id): self._load(arm, task) for task in tasks for arm in arms}

    def get(self, arm: Arm, task: Task) -> Result | None:
        return self._found[arm.folder, task.id]

    def size(self) -> int:
        return len(self._found)

    def to_run(self) -> list[tuple[Arm, Task]]:
        """List what is missing or has crashed, task by task, so that a run that stops early has pairs."""
        pairs = ((arm, task, self.get(arm, task)) for task in self._all_tasks for arm in self.arms)
        return [(arm, task) for arm, task, result in pairs if result is None or result.status == CRASHED]

    def paired_tasks(self) -> list[Task]:
        """Return the tasks that every arm has tried."""
        return [task for task in self._all_tasks if all(self.get(arm, task) for arm in self.arms)]

    def of(self, arm: Arm) -> list[Result]:
        return [result for task in self.paired_tasks() if (result := self.get(arm, task))]

    def save(self, arm: Arm, task: Task, result: Result, trajectory: dict[str, Any]) -> None:
        if trajectory:
            path = self.folder / "trajectories" / arm.folder / f"{task.id}.traj.json"
            write_private(path, json.dumps(trajectory).encode())
        write_private(self._path(arm, task), json.dumps(result.model_dump(), indent=1).encode())
        self._found[arm.folder, task.id] = result

    def _path(self, arm: Arm, task: Task) -> Location:
        return self.folder / "results" / arm.folder / self._names[task.id]

    def _load(self, arm: Arm, task: Task) -> Result | None:
        stored = read_if_present(path := self._path(arm, task))
        try:
            return Result.model_validate(json.loads(stored)) if stored else None
        except ValueError as error:
            problem = first_problem(error) if isinstance(error, ValidationError) else "not JSON"
            raise UserError(f"{path}: {problem}; delete it to run that task again") from None
