"""Running trials on Ray Tune, in actors that outlive them."""

import contextlib
import io
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.cluster.resources import Placement
from raypruner.support.errors import UserError, summary
from raypruner.training.sweep.space import Search
from raypruner.training.sweep.trial import save_scores
from raypruner.training.task import TrainingTask

History = list[dict[str, float]]
_RESTARTS = 2
# Tune's own logs would repeat what MLflow holds. Its handler would take Ctrl-C for a normal end.
_ENVIRONMENT = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}


class TrialActor(tune.Trainable):
    """Takes an epoch a step. It resumes from the job's checkpoints, which need no storage of Tune's."""

    def setup(self, config: dict[str, Any], tasks: Any = None, placement: Any = None, measure: str = "") -> None:
        placement.use_threads()
        self._tasks, self._measure = tasks, f"val_{measure}"
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._name, self._trainer = new_config["trial"], None
        return True

    def step(self) -> dict[str, Any]:
        try:
            history = self._next_epoch(self._tasks[self._name])
        except Exception as error:  # it would only fail again, and a new actor takes long to start
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {summary(error)}"
            return {"done": True, "failure": cause, "epoch": 0, "measure": 0.0}
        best = max(metrics.get(self._measure, 0.0) for metrics in history)
        done = len(history) == self._tasks[self._name].config.epochs
        return {"done": done, "history": history, "epoch": len(history), "measure": best}

    def _next_epoch(self, task: TrainingTask) -> History:
        trainer = self._trainer = self._trainer or task.resume(default_device())  # type: ignore[assignment]
        next(trainer.fit(task.validation), None)
        task.save_checkpoint(trainer)
        # After every epoch, since any may turn out to be the last.
        task.save_head(trainer)
        save_scores(task.run_folder, trainer.best_line_scores.numpy())
        return list(trainer.history)


class _Follower(tune.Callback):
    def __init__(self, on_epoch: Callable[[str, History], None], on_end: Callable[[str, str | None], None]) -> None:
        self._on_epoch, self._on_end = on_epoch, on_end

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._on_epoch(trial.config["trial"], result.get("history", []))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._on_end(trial.config["trial"], trial.last_result.get("failure"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._on_end(trial.config["trial"], f"its worker died {_RESTARTS + 1} times, perhaps out of memory")


def run_trials(
    tasks: Mapping[str, TrainingTask],
    search: Search,
    placement: Placement,
    on_epoch: Callable[[str, History], None],
    on_end: Callable[[str, str | None], None],
) -> None:
    """`on_end` gets a trial's name and, if it failed, the cause."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    epochs = max(task.config.epochs for task in tasks.values())
    scheduler = ASHAScheduler("epoch", max_t=epochs + 1, grace_period=max(1, epochs // 4), reduction_factor=2)
    actor = tune.with_parameters(TrialActor, tasks=dict(tasks), placement=placement, measure=search.measure)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, _ENVIRONMENT),
        contextlib.redirect_stdout(io.StringIO()),  # Tune's banner points to the scratch folder
    ):
        tune.Tuner(
            tune.with_resources(actor, tune.PlacementGroupFactory(placement.bundles())),
            param_space={"trial": tune.grid_search(list(tasks))},
            tune_config=tune.TuneConfig(
                metric="measure",
                mode="max",
                scheduler=scheduler if search.early_stopping else None,
                max_concurrent_trials=placement.workers,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Follower(on_epoch, on_end)],
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def default_parallelism(gpus: int | None, cpus: float) -> int | None:
    """None, which is a trial for each GPU; on CPUs one for each core, which beats sharing them all in one trial."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus or (gpus is None and any(node.get("GPU") for node in nodes)):
        return None
    # A local cluster may offer more CPUs than there are cores. Each worker takes about a GB.
    most = min(8, os.cpu_count() or 1) if len(nodes) == 1 else 8
    return max(1, sum(min(int(node.get("CPU", 0) / cpus), most) for node in nodes))
