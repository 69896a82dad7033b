"""Following a sweep's trials: each is a child run in MLflow, and a record in storage from which it resumes."""

from collections.abc import Sequence
from typing import Self

from raypruner.support.console import say
from raypruner.tracking.runs import TrackedRun
from raypruner.training.loop import best_scores
from raypruner.training.sweep.space import SweepSettings
from raypruner.training.sweep.trial import Trial


class Progress:
    def __init__(self, trials: Sequence[Trial], settings: SweepSettings, tracking: bool) -> None:
        """Without `tracking`, the children wait for a later call to find MLflow up."""
        self._trials = {trial.record.name: trial for trial in trials}
        self._runs = {name: TrackedRun(settings.mlflow, trial.record) for name, trial in self._trials.items()}
        self._measure, self._tracking = settings.sweep.measure, tracking

    def __enter__(self) -> Self:
        for name, trial in self._trials.items():
            if trial.done and not trial.record.logged:
                self._finish(name, "FINISHED")
        return self

    def __exit__(self, *_: object) -> None:
        for run in self._runs.values():
            run.abandon("KILLED")

    def add_epochs(self, name: str, history: Sequence[dict[str, float]]) -> None:
        trial, run = self._trials[name], self._runs[name]
        trial.record.epochs = list(history) or trial.record.epochs
        if self._tracking:
            run.start()
            self._tracking = run.reachable
        trial.save_record()

    def end(self, name: str, failure: str | None) -> None:
        trial = self._trials[name]
        record = trial.record
        if failure:
            record.tags["failure"] = failure
            say(f"warning: {name} failed: {failure}")
        else:
            record.tags |= {"failure": ""} if "failure" in record.tags else {}
            record.metrics = best_scores(record.epochs, trial.settings.train)
            stopped = len(record.epochs) < trial.settings.train.epochs
            record.tags |= {"stopped_early": "true"} if stopped else {}
            count = f"{sum(other.done for other in self._trials.values())}/{len(self._trials)}"
            value = record.metrics.get(self._measure, float("nan"))
            say(f"{count} {name}: {self._measure} {value:.3f}{', stopped early' * stopped}")
        self._finish(name, "FAILED" if failure else "FINISHED")

    def _finish(self, name: str, status: str) -> None:
        trial = self._trials[name]
        self._tracking = self._tracking and self._runs[name].finish(status=status)
        trial.record.logged = self._tracking
        trial.save_record()
