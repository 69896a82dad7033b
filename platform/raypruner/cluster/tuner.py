"""Running trials on Ray Tune, in actors that outlive them."""

import contextlib
import io
import logging
import os
import tempfile
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.support.errors import UserError, summary
from raypruner.support.placement import Placement
from raypruner.support.processes import with_variables
from raypruner.tracking.runs import RunRecord
from raypruner.training.sweep.job import Sweep
from raypruner.training.sweep.space import SEED, VARIANT, Point, Search, Tasks, record_so_far, save_scores
from raypruner.training.task import TrainingTask

_RESTARTS = 2
# Tune's own logs would repeat what MLflow holds. Its handler would take Ctrl-C for a normal end.
_ENVIRONMENT = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}


class TrialActor(tune.Trainable):
    """Trains an epoch a step. Its checkpoint lies in the trial's folder, where a later sweep finds it too."""

    def setup(self, config: dict[str, Any], tasks: Any = None, placement: Any = None) -> None:
        placement.use_threads()
        self._tasks: Tasks = tasks
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._point, self._trainer = new_config, None
        return True

    def step(self) -> dict[str, Any]:
        try:
            task = self._tasks.at(self._point)
            record = record_so_far(task.run_folder, RunRecord(name="", parameters={}))
            history = record.epochs if record.metrics else self._next_epoch(task)
        except Exception as error:  # it would only fail again, and a new actor takes long to start
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {summary(error)}"
            return {"done": True, "failure": cause, "epoch": 0, "measure": 0.0}
        best = max(metrics.get(f"val_{self._tasks.settings.sweep.measure}", 0.0) for metrics in history)
        done = bool(record.metrics) or len(history) == task.config.epochs
        return {"done": done, "history": history, "epoch": len(history), "measure": best}

    def _next_epoch(self, task: TrainingTask) -> list[dict[str, float]]:
        trainer = self._trainer = self._trainer or task.resume(default_device())  # type: ignore[assignment]
        next(trainer.fit(task.validation), None)
        task.save_checkpoint(trainer)
        # After every epoch, since any may turn out to be the last.
        task.save_head(trainer)
        save_scores(task.run_folder, trainer.best_line_scores.numpy())
        return list(trainer.history)


class _Follower(tune.Callback):
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that we never ask for, and a sweep holds open files."""
        return {}

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._sweep.on_epochs(trial.config, result.get("history", []))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._sweep.on_end(trial.config, trial.last_result.get("failure"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._sweep.on_end(trial.config, f"its worker died {_RESTARTS + 1} times, perhaps out of memory")


def search_space(search: Search) -> dict[str, Any]:
    space: dict[str, Any] = {VARIANT: tune.choice(list(search.variants))} if search.variants else {}
    for key, values in search.space.items():
        if isinstance(values, list):
            space[key] = tune.choice(values)
        else:
            space[key] = (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
    return space


def run_trials(
    tasks: Tasks, first: list[Point], searcher: str, count: int, epochs: int, placement: Placement, sweep: Sweep
) -> None:
    """Run `count` trials: those at the `first` points, and then those that the searcher suggests."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    search, seed = tasks.settings.sweep, tasks.settings.train.seed + len(first)
    seeds = sorted({point[SEED] for point in first if SEED in point})
    try:  # Searchers differ in what they call the seed. Tune passes on the name that each knows.
        names = dict.fromkeys(("seed", "random_state", "random_state_seed"), seed)
        # The random searcher, which also runs a grid, ignores `max_concurrent_trials`.
        algorithm = tune.create_searcher(searcher, points_to_evaluate=first, max_concurrent=placement.workers, **names)
    except (AssertionError, ImportError) as error:
        raise UserError(f"sweep.searcher: {summary(error)}") from None
    scheduler = ASHAScheduler("epoch", max_t=epochs + 1, grace_period=max(1, epochs // 4), reduction_factor=2)
    actor = tune.with_parameters(TrialActor, tasks=tasks, placement=placement)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        with_variables(_ENVIRONMENT),
        contextlib.redirect_stdout(io.StringIO()),  # Tune's banner points to the scratch folder
    ):
        tune.Tuner(
            tune.with_resources(actor, tune.PlacementGroupFactory(placement.bundles())),
            param_space=search_space(search) | ({SEED: tune.choice(seeds)} if seeds else {}),
            tune_config=tune.TuneConfig(
                metric="measure",
                mode="max",
                search_alg=algorithm,
                num_samples=count,
                scheduler=scheduler if search.early_stopping else None,
                max_concurrent_trials=placement.workers,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Follower(sweep)],
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


def default_parallelism(gpus: int | None, cpus: float) -> int | None:
    """Return a trial for each core, which beats sharing them all in one trial, or None for a trial on each GPU."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus or (gpus is None and any(node.get("GPU") for node in nodes)):
        return None
    # A local cluster may offer more CPUs than there are cores. Each worker takes about a GB.
    most = min(8, os.cpu_count() or 1) if len(nodes) == 1 else 8
    return max(1, sum(min(int(node.get("CPU", 0) / cpus), most) for node in nodes))
