"""The sweep: prefill once, train every trial that is not done, report, and register the winner."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raypruner.features.store import FeatureStore
from raypruner.support.console import Progress, counted, say
from raypruner.support.errors import UserError, redact
from raypruner.support.storage import Location, read_if_present, write_bytes
from raypruner.tracking.runs import DESCRIPTION_TAG, PARENT_TAG, RunRecord, TrackedRun
from raypruner.training import stages
from raypruner.training.corpus import Corpus
from raypruner.training.job import SAMPLE_WARNING
from raypruner.training.loop import best_scores
from raypruner.training.settings import JobSettings
from raypruner.training.sweep.report import Report
from raypruner.training.sweep.space import (
    SEED,
    Point,
    Range,
    SweepSettings,
    Tasks,
    Trial,
    Variant,
    digest,
    record_so_far,
    save_record,
    variant_at,
    variants,
)


class Sweep:
    """Each trial is a child run in MLflow, and a record in storage from which an interrupted sweep goes on."""

    def __init__(self, name: str, settings: SweepSettings, corpus: Corpus, storage: Location) -> None:
        """`settings` must not be pinned yet, since a variant may name another backbone."""
        chosen = variants(settings)
        self._settings, self._corpus, self._search = settings, corpus, settings.sweep
        self._variants = [replace(variant, settings=stages.pinned(variant.settings)) for variant in chosen]
        self._pinned = {stages.feature_identity(a.settings): b for a, b in zip(chosen, self._variants, strict=True)}
        # Not the seeds, and in a grid not the measure: a finished sweep can be given more seeds, and ranked anew.
        identity = [corpus.fingerprint, corpus.held_out, self._search.early_stopping]
        identity += [] if self._search.is_grid else [self._search.searcher, self._search.measure]
        recipes = [(variant.name, _recipe(variant.settings)) for variant in self._variants]
        self._folder = storage / "sweeps" / digest(*identity, recipes)
        self._tasks = Tasks(self._settings, FeatureStore(storage / "features"), self._folder)
        fresh = RunRecord(
            name=settings.mlflow.run_name or name, parameters=_parameters(settings, self._variants, corpus)
        )
        # The first ranking's run holds the trials. Each other measure gets a run of its own, and so overwrites nothing.
        self._first = record_so_far(self._folder, fresh)
        self._ranking_folder, record = self._folder, self._first
        if self._first.parameters["sweep.measure"] != (measure := self._search.measure):
            self._ranking_folder = self._folder / f"by-{measure}"
            record = record_so_far(
                self._ranking_folder, fresh.model_copy(update={"name": f"{fresh.name} by {measure}"})
            )
        self._parent = TrackedRun(settings.mlflow, record)
        self._seeds = range(settings.train.seed, settings.train.seed + self._search.seeds)
        self._total = (len(chosen) if self._search.is_grid else self._search.samples) * len(self._seeds)
        self._suggested: list[Point] = json.loads(read_if_present(self._folder / "suggested.json") or "[]")
        self._trials: dict[str, Trial] = {}
        self._tracking = True
        self._progress = Progress("sweep", 0, "epochs")

    def run(self, cluster: stages.Cluster) -> None:
        settings, done = self._settings, sum(self._trial(point).done for point in self._points())
        count = self._total // len(self._seeds)
        say(f"sweep: {counted(count, 'variant')} x {counted(len(self._seeds), 'seed')}, {done} done before")
        workers, scratch = stages.place_prefill(settings, cluster).workers, self._folder / stages.unique_name()
        with self._parent, stages.written_shards(settings, self._corpus, scratch, workers) as shards:
            self._parent.start()
            self._tracking = self._parent.reachable
            save_record(self._ranking_folder, self._parent.record)
            try:
                self._train_all(cluster, shards)
            finally:
                for trial in self._trials.values():
                    trial.run.abandon("KILLED")
            trials = list(self._trials.values())
            if not any(trial.done for trial in trials):
                raise UserError(f"every trial failed, the first with: {trials[0].record.tags.get('failure')}")
            self._publish(Report(trials, self._corpus, self._search.measure), shards)
        save_record(self._ranking_folder, self._parent.record)

    def on_epochs(self, point: Point, history: Sequence[dict[str, float]]) -> None:
        if SEED not in point and point not in self._suggested:
            self._suggested.append(point)
            write_bytes(self._folder / "suggested.json", json.dumps(self._suggested).encode())
        if not (trial := self._trial(point)).done:
            self._progress.advance(max(0, len(history) - len(trial.record.epochs)))
            trial.record.epochs = list(history) or trial.record.epochs
            if self._tracking:
                self._as_child(trial).start()
                self._tracking = trial.run.reachable
            save_record(trial.folder, trial.record)

    def on_end(self, point: Point, failure: str | None) -> None:
        if (trial := self._trial(point)).done:  # a searcher has suggested it again
            return
        record, measure = trial.record, self._search.measure
        if failure:
            record.tags["failure"] = failure
            news = f"warning: {record.name} failed: {failure}"
        else:
            record.tags |= {"failure": ""} if "failure" in record.tags else {}
            record.metrics = best_scores(record.epochs, trial.settings.train)
            stopped = len(record.epochs) < trial.settings.train.epochs
            record.tags |= {"stopped_early": "true"} if stopped else {}
            count = f"{sum(other.done for other in self._trials.values())}/{self._total}"
            value = record.metrics.get(measure, float("nan"))
            news = f"{count} {record.name}: {measure} {value:.3f}{', stopped early' * stopped}"
        self._progress.advance(trial.settings.train.epochs - len(record.epochs))  # those that it will not run
        self._finish(trial, "FAILED" if failure else "FINISHED")
        say(news)  # only now would the trial outlive an interruption
        if not failure:
            self._tasks.at(point).checkpoint().unlink(missing_ok=True)

    def _points(self) -> list[Point]:
        """Return the point of every trial that is known so far."""
        known = [variant.point for variant in self._variants] if self._search.is_grid else self._suggested
        return [point | {SEED: seed} for seed in self._seeds for point in known]

    def _trial(self, point: Point) -> Trial:
        variant = variant_at(self._settings, point)
        if (name := variant.trial_name) not in self._trials:
            pinned = self._pinned[stages.feature_identity(variant.settings)].settings
            settings = variant.settings.model_copy(update={"backbone": pinned.backbone, "context": pinned.context})
            parameters, folder = stages.parameters(settings, self._corpus), self._folder / digest(name)
            fresh = RunRecord(name=variant.run_name, parameters=parameters, tags={"variant": variant.name})
            record = record_so_far(folder, fresh)
            self._trials[name] = Trial(variant.name, settings, folder, TrackedRun(settings.mlflow, record))
        return self._trials[name]

    def _train_all(self, cluster: stages.Cluster, shards: Sequence[Location]) -> None:
        for trial in self._trials.values():
            if trial.done and not trial.record.logged:
                self._finish(trial, "FINISHED")
        if not self._search.is_grid and len(self._suggested) < self._search.samples:
            # The searcher sees the first seed only. It learns the results of earlier points by asking for them again.
            self._train(cluster, shards, list(self._suggested), self._search.searcher, self._search.samples)
        if waiting := [point for point in self._points() if not self._trial(point).done]:
            self._train(cluster, shards, waiting, "random", len(waiting))

    def _train(
        self, cluster: stages.Cluster, shards: Sequence[Location], first: list[Point], searcher: str, count: int
    ) -> None:
        """Train `count` trials: those at the `first` points, and then those that the searcher suggests."""
        asked, keys = self._settings.resources, "sweep.parallel, resources.train_cpus, train_gpus"
        parallel = self._search.parallel or cluster.default_parallelism(asked.train_gpus, asked.train_cpus)
        workers = parallel and min(parallel, count)
        placement = cluster.place(keys, workers, asked.train_cpus, asked.train_gpus, asked.wait_s)
        needed = [stages.feature_identity(variant_at(self._settings, point).settings) for point in first]
        for features in needed if len(first) == count else self._pinned:
            if features not in self._tasks.samples:
                one = self._pinned[features].settings
                for_prefill = stages.place_prefill(one, cluster)
                found = stages.prefill_samples(one, self._corpus, shards, self._tasks.store, for_prefill, cluster)
                self._tasks.samples[features] = one, *found[:2]
        say(f"training {counted(count, 'trial')} on {placement.describe()}")
        epochs = max(variant.settings.train.epochs for variant in self._variants)
        left = sum(one.settings.train.epochs - len(one.record.epochs) for one in self._trials.values() if not one.done)
        self._progress = Progress("sweep", left + epochs * (self._total - len(self._trials)), "epochs")
        cluster.run_trials(self._tasks, first, searcher, count, epochs, placement, self)

    def _as_child(self, trial: Trial) -> TrackedRun:
        if parent := self._first.run_id or self._parent.record.run_id:
            trial.record.tags[PARENT_TAG] = parent
        return trial.run

    def _finish(self, trial: Trial, status: str) -> None:
        self._tracking = trial.record.logged = self._tracking and self._as_child(trial).finish(status=status)
        save_record(trial.folder, trial.record)

    def _publish(self, report: Report, shards: Sequence[Location]) -> None:
        settings, parent, best, uri = self._settings, self._parent, report.best_trial, None
        if parent.reachable and self._as_child(best).finish():
            uri = best.run.register(best.folder / "head", settings.sweep.alias)
        store = [f"mlflow.uri={redact(settings.mlflow.uri)}"] if uri and settings.mlflow.uri else []
        serve = stages.serve_command(best.settings, uri or str(best.folder / "head"), *store)
        parent.record.metrics = report.winning_means()
        notes = [SAMPLE_WARNING] if settings.data is None else []
        if self._first.run_id not in (None, parent.record.run_id):
            notes.append(f"This run ranks the trials of {parent.link(self._first.name, self._first.run_id)} again.")
        parent.record.tags |= {
            "winner": best.variant if report.has_winner else "none",
            "seeds": " ".join(map(str, self._seeds)),
            DESCRIPTION_TAG: " ".join([*notes, report.description(serve)]),
        }
        with tempfile.TemporaryDirectory() as scratch:
            report.write(Path(scratch), shards)
            if not parent.finish(Path(scratch)):
                say("not in MLflow: run the same command again once it is back, which trains nothing anew")
        print(report.table())
        say(report.verdict)
        if uri:
            say(f"registered its best seed as {uri}, with the alias {settings.sweep.alias}")
            say("read the sweep with: raypruner ui")
        say(f"serve it with: {serve}")


def _parameters(settings: SweepSettings, chosen: Sequence[Variant], corpus: Corpus) -> dict[str, str]:
    """Return the parent run's parameters. MLflow never changes one, so those that a rerun may change are left out."""
    values: dict[str, set[str]] = defaultdict(set)
    for variant in chosen:
        for key, value in stages.parameters(variant.settings, corpus).items():
            values[key].add(value)
    found = {
        key: f"swept: {', '.join(sorted(seen))}"[:500] if len(seen) > 1 else min(seen) for key, seen in values.items()
    }
    for key, span in settings.sweep.space.items():
        if isinstance(span, Range):
            found[key] = f"swept: {span.low:g} to {span.high:g}"
    found |= {f"sweep.{key}": str(getattr(settings.sweep, key)) for key in ("measure", "searcher", "early_stopping")}
    return {key: value for key, value in found.items() if key != SEED and not key.startswith("resources.")}


def _recipe(settings: JobSettings) -> object:
    """Leave the defaults out, so that a release with a new setting finds the same folder."""
    return settings.model_dump(include={"backbone", "context", "head", "train"}, exclude_defaults=True)
