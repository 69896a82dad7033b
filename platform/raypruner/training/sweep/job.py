"""The sweep: prefill once, train every trial that is not done, report, and register the winner."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from raypruner.cluster.session import ray_session
from raypruner.features.store import FeatureStore
from raypruner.support.console import say
from raypruner.support.errors import UserError, redact
from raypruner.support.storage import Location
from raypruner.tracking.record import RunRecord
from raypruner.tracking.runs import DESCRIPTION_TAG, PARENT_TAG, TrackedRun
from raypruner.training import stages
from raypruner.training.corpus import Corpus
from raypruner.training.settings import JobSettings
from raypruner.training.sweep.progress import Progress
from raypruner.training.sweep.report import Report
from raypruner.training.sweep.space import SweepSettings, Variant, variants
from raypruner.training.sweep.trial import Trial, digest, record_so_far, save_record
from raypruner.training.task import TrainingTask


def run_sweep(settings: SweepSettings, name: str = "sweep") -> Report:
    """The same call after an interruption goes on where it stopped."""
    if settings.save_to:
        raise UserError("save_to: is for one training; a sweep registers its winner under sweep.alias")
    chosen = [replace(variant, settings=stages.pinned(variant.settings)) for variant in variants(settings)]
    settings, corpus, storage = stages.prepare(settings)
    # Not the seeds or the measure: a finished sweep can be given more of the one, and ranked by another.
    identity = [corpus.fingerprint, corpus.held_out, settings.sweep.early_stopping]
    folder = storage / "sweeps" / digest(*identity, [(variant.name, _recipe(variant.settings)) for variant in chosen])
    with stages.naming_storage():
        fresh = RunRecord(name=settings.mlflow.run_name or name, parameters=stages.parameters(settings, corpus))
        parent = TrackedRun(settings.mlflow, record_so_far(folder, fresh))
        seeds = range(settings.train.seed, settings.train.seed + settings.sweep.seeds)
        trials = [_trial(variant, seed, corpus, folder) for seed, variant in product(seeds, chosen)]
        say(f"sweep: {len(chosen)} variants x {len(seeds)} seeds, {sum(trial.done for trial in trials)} done before")
        with ray_session(), parent:
            for_prefill = stages.place_prefill(settings)
            with stages.written_shards(settings, corpus, folder / stages.unique_name(), for_prefill.workers) as shards:
                parent.start()
                save_record(folder, parent.record)
                for trial in trials:
                    trial.record.tags |= {PARENT_TAG: parent.record.run_id} if parent.record.run_id else {}
                _train(settings, corpus, storage, shards, trials, parent.reachable)
                if not any(trial.done for trial in trials):
                    raise UserError(f"every trial failed, the first with: {trials[0].record.tags.get('failure')}")
                report = Report(trials, corpus, settings.sweep.measure)
                _publish(report, settings, parent, shards)
            save_record(folder, parent.record)
    return report


def _recipe(settings: JobSettings) -> object:
    """Without the defaults, so that a release with a new setting finds the same folder."""
    return settings.model_dump(include={"backbone", "context", "head", "train"}, exclude_defaults=True)


def _trial(variant: Variant, seed: int, corpus: Corpus, sweep_folder: Location) -> Trial:
    settings = variant.settings.model_copy(update={"train": replace(variant.settings.train, seed=seed)})
    name = f"{variant.name} seed={seed}"
    fresh = RunRecord(name=name, parameters=stages.parameters(settings, corpus), tags={"variant": variant.name})
    folder = sweep_folder / digest(name)
    return Trial(variant.name, settings, folder, record_so_far(folder, fresh))


def _train(
    settings: SweepSettings,
    corpus: Corpus,
    storage: Location,
    shards: Sequence[Location],
    trials: Sequence[Trial],
    tracking: bool,
) -> None:
    # These import Ray, which must wait for ray_session.
    from raypruner.cluster.resources import place
    from raypruner.cluster.tuner import default_parallelism, run_trials

    waiting, store, asked = [t for t in trials if not t.done], FeatureStore(storage / "features"), settings.resources
    with Progress(trials, settings, tracking) as progress:
        if not waiting:
            return
        parallel = settings.sweep.parallel or default_parallelism(asked.train_gpus, asked.train_cpus)
        keys = "sweep.parallel, resources.train_cpus, train_gpus"
        placement = place(
            keys, parallel and min(parallel, len(waiting)), asked.train_cpus, asked.train_gpus, asked.wait_s
        )
        samples, tasks = {}, {}
        for trial in waiting:
            one = trial.settings
            if (features := stages.feature_identity(one)) not in samples:
                samples[features] = stages.prefill_samples(one, corpus, shards, store, stages.place_prefill(one))[:2]
            recipe = one.backbone, one.context, one.head, one.train
            train, validation = samples[features]
            tasks[trial.record.name] = TrainingTask(store, train, validation, *recipe, trial.folder, trial.folder)
        say(f"training {len(waiting)} trials on {placement.describe()}")

        def on_end(name: str, failure: str | None) -> None:
            progress.end(name, failure)
            if not failure:
                tasks[name].checkpoint().unlink(missing_ok=True)

        run_trials(tasks, settings.sweep, placement, progress.add_epochs, on_end)


def _publish(report: Report, settings: SweepSettings, parent: TrackedRun, shards: Sequence[Location]) -> None:
    best, uri = report.best_trial, None
    if parent.reachable and (child := TrackedRun(settings.mlflow, best.record)).finish():
        uri = child.register(best.folder / "head", settings.sweep.alias)
    store = [f"mlflow.uri={redact(settings.mlflow.uri)}"] if uri and settings.mlflow.uri else []
    serve = stages.serve_command(best.settings, uri or str(best.folder / "head"), *store)
    parent.record.metrics = report.winning_means()
    parent.record.tags |= {"winner": best.variant, DESCRIPTION_TAG: report.description(serve)}
    with tempfile.TemporaryDirectory() as scratch:
        report.write(Path(scratch), shards)
        if not parent.finish(Path(scratch)):
            say("not in MLflow: run the same command again once it is back, which trains nothing anew")
    print(report.table())
    say(f"winner by {settings.sweep.measure}: {best.variant}. Read the sweep with: raypruner ui")
    say(f"serve it with: {serve}")
