"""A run's folder: a result and a trajectory for each task in each arm."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from raypruner.bench.arms import Arm
from raypruner.bench.episode import CRASHED, Result
from raypruner.bench.tasks import Task
from raypruner.support.errors import UserError, first_problem
from raypruner.support.storage import Location, read_if_present, write_bytes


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
            write_bytes(path, json.dumps(trajectory).encode())
        write_bytes(self._path(arm, task), json.dumps(result.model_dump(), indent=1).encode())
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
