"""The main job: read, prefill, train, register."""

import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from raypruner.backbone.identity import fit, pin
from raypruner.cluster.session import ray_session
from raypruner.console import say
from raypruner.errors import UserError, redact, summary
from raypruner.features.store import FeatureStore
from raypruner.s3 import ENDPOINT_VARIABLE
from raypruner.storage import Location, home, locate, remove_folder, write_bytes
from raypruner.tracking.record import RunRecord, flat_parameters
from raypruner.tracking.runs import TrackedRun
from raypruner.training.batches import Sample
from raypruner.training.corpus import BUNDLED_SAMPLE, Corpus, read_corpus
from raypruner.training.loop import best_epoch
from raypruner.training.settings import JobSettings

_SCORES = ("precision", "recall", "f1", "auc")


@dataclass(frozen=True)
class JobResult:
    head_folder: Location
    model_uri: str | None
    """None if MLflow could not be reached."""
    metrics: dict[str, float]


def dry_run(settings: JobSettings) -> str:
    """What the job would take. Starts no cluster, and fetches no weights."""
    from raypruner.training.dry_run import describe, plan

    with _naming_storage():
        settings, corpus, storage = _prepare(settings)
        return describe(plan(settings, corpus, FeatureStore(storage / "features")), settings)


def run_job(settings: JobSettings) -> JobResult:
    settings, corpus, storage = _prepare(settings)
    run_folder = storage / "runs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    parameters = settings.model_dump(exclude={"mlflow"}) | corpus.sizes() | {"data_fingerprint": corpus.fingerprint}
    record = RunRecord(name=settings.mlflow.run_name or run_folder.name, parameters=flat_parameters(parameters))
    with ray_session(), TrackedRun(settings.mlflow, record) as tracked, _naming_storage():
        _prefill_and_train(settings, corpus, storage, run_folder, tracked)
        write_bytes(run_folder / "run.json", record.model_dump_json(indent=1).encode())
        model_uri = tracked.finish(run_folder / "head")

    scores = ", ".join(f"{name} {record.metrics[name]:.3f}" for name in _SCORES if name in record.metrics)
    say(f"best epoch {record.metrics['best_epoch']:.0f}, on validation lines: {scores}")
    endpoint = f"{ENDPOINT_VARIABLE}={shlex.quote(redact(settings.s3_endpoint))} " if settings.s3_endpoint else ""
    if model_uri:
        say(f"registered as {model_uri}")
    else:
        say(f"saved, but not in MLflow; later run: {endpoint}raypruner register {shlex.quote(str(run_folder))}")
    needs = [f"sharding.ranks={settings.sharding.ranks}"] * (settings.sharding.ranks > 1)
    needs += ["trust_remote_code=true"] * settings.backbone.trust_remote_code
    say(f"serve it with: {endpoint}{shlex.join(['raypruner', 'serve', *needs, '--head', str(run_folder / 'head')])}")
    return JobResult(run_folder / "head", model_uri, record.metrics)


def _prepare(settings: JobSettings) -> tuple[JobSettings, Corpus, Location]:
    """Check all that can be checked without a cluster, and pin the backbone."""
    if settings.s3_endpoint:
        os.environ[ENDPOINT_VARIABLE] = settings.s3_endpoint  # MLflow's own S3 client reads it too
    backbone = pin(settings.backbone)
    settings = settings.model_copy(update={"backbone": backbone, "context": fit(backbone, settings.context)})
    corpus = read_corpus(settings.data or BUNDLED_SAMPLE, settings.val, settings.split)
    if settings.data is None:
        say("no data=PATH given: using the bundled sample, which shows the mechanics and not the quality")
    train_steps, val_steps = corpus.sizes().values()
    say(f"data: {train_steps} steps to train on, {val_steps} to validate; backbone {backbone.model}")
    storage = locate(settings.storage) if settings.storage else home()
    return settings, corpus, storage.resolve() if isinstance(storage, Path) else storage


@contextmanager
def _naming_storage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"storage: {summary(error)}") from None


def _prefill_and_train(
    settings: JobSettings, corpus: Corpus, storage: Location, run_folder: Location, tracked: TrackedRun
) -> None:
    # These import Ray, which must wait for ray_session.
    from raypruner.cluster.resources import place
    from raypruner.features.ray_prefill import PrefillTask, prefill
    from raypruner.training.ray_train import TrainingTask, train

    asked, store, record = settings.resources, FeatureStore(storage / "features"), tracked.record
    keys_of = "resources.{0}_workers, {0}_cpus, {0}_gpus".format
    for_prefill = place(
        f"{keys_of('prefill')}, sharding.ranks",
        asked.prefill_workers,
        asked.prefill_cpus,
        asked.prefill_gpus,
        asked.wait_s,
        settings.sharding.ranks,
    )
    for_training = place(keys_of("train"), asked.train_workers, asked.train_cpus, asked.train_gpus, asked.wait_s)
    shards = corpus.shards.write(run_folder / "shards", settings.shard_size(len(corpus.steps), for_prefill.workers))
    tracked.start()
    say(f"prefill: {len(corpus.steps)} steps on {for_prefill.describe()}")
    try:
        work = PrefillTask(shards, settings.backbone, settings.context, settings.sharding, store, for_prefill)
        keys, prefill_metrics = prefill(work, len(corpus.steps))
    finally:
        remove_folder(run_folder / "shards")

    def samples(held_out: bool) -> list[Sample]:
        rows = zip(keys, corpus.steps, corpus.held_out, strict=True)
        return [Sample(key, step.labels) for key, step, is_held_out in rows if is_held_out == held_out]

    def on_epoch(metrics: dict[str, float]) -> None:
        progress = f"epoch {metrics['epoch']}/{settings.train.epochs}"
        say(f"{progress}: loss {metrics['train_loss']:.4f}, validation F1 {metrics['val_f1']:.3f}")
        tracked.add_epoch(metrics)

    say(f"training on {for_training.describe()}")
    task = TrainingTask(
        store=store,
        train=samples(held_out=False),
        validation=samples(held_out=True),
        backbone=settings.backbone,
        context=settings.context,
        head=settings.head,
        config=settings.train,
        placement=for_training,
        run_folder=run_folder,
        checkpoint_folder=storage / "checkpoints",
    )
    best = best_epoch(train(task, on_epoch))
    scores = {name: best[f"val_{name}"] for name in _SCORES if f"val_{name}" in best}
    record.metrics.update(scores, best_epoch=best["epoch"], **prefill_metrics)
