"""The main job: read, prefill, train, register."""

import json
import secrets
import shlex
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from raypruner.backbone.identity import fit, pin
from raypruner.cluster.session import ray_session
from raypruner.console import say
from raypruner.errors import UserError, summary
from raypruner.features.store import FeatureStore
from raypruner.storage import home, write_bytes
from raypruner.tracking.record import RunRecord, flat_parameters
from raypruner.tracking.runs import TrackedRun
from raypruner.training.batches import Sample
from raypruner.training.corpus import BUNDLED_SAMPLE, Corpus, read_corpus
from raypruner.training.loop import best_epoch
from raypruner.training.settings import JobSettings


@dataclass(frozen=True)
class JobResult:
    head_folder: Path
    model_uri: str | None
    """None if MLflow could not be reached."""
    metrics: dict[str, float]


def run_job(settings: JobSettings) -> JobResult:
    # All that can be checked without a cluster is checked before one starts.
    if settings.data is None:
        say("no data=PATH given: using the bundled sample, which shows the mechanics and not the quality")
    corpus = read_corpus(settings.data or BUNDLED_SAMPLE, settings.val, settings.split)
    backbone = pin(settings.backbone)
    settings = settings.model_copy(update={"backbone": backbone, "context": fit(backbone, settings.context)})
    val_steps = sum(corpus.held_out)
    sizes = {"train_steps": len(corpus.steps) - val_steps, "val_steps": val_steps}
    say(f"data: {sizes['train_steps']} steps to train on, {val_steps} to validate; backbone {backbone.model}")

    storage = Path(settings.storage).expanduser().resolve() if settings.storage else home()
    run_folder = storage / "runs" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    parameters = settings.model_dump(exclude={"mlflow"}) | sizes | {"data_fingerprint": corpus.fingerprint}
    record = RunRecord(name=settings.mlflow.run_name or run_folder.name, parameters=flat_parameters(parameters))
    with ray_session(), TrackedRun(settings.mlflow, record) as tracked:
        _prefill_and_train(settings, corpus, storage, run_folder, tracked)
        write_bytes(run_folder / "run.json", record.model_dump_json(indent=1).encode())
        model_uri = tracked.finish(run_folder / "head")

    shown = {
        name: round(record.metrics[name], 3) for name in ("precision", "recall", "f1", "auc") if name in record.metrics
    }
    say(f"best epoch {record.metrics['best_epoch']:.0f}, on validation lines: {json.dumps(shown)}")
    if model_uri:
        say(f"registered as {model_uri}")
    else:
        say(
            f"the head is saved but not in MLflow; once that is back: raypruner register {shlex.quote(str(run_folder))}"
        )
    say(f"serve it with: raypruner serve --head {shlex.quote(str(run_folder / 'head'))}")
    return JobResult(run_folder / "head", model_uri, record.metrics)


def _prefill_and_train(
    settings: JobSettings, corpus: Corpus, storage: Path, run_folder: Path, tracked: TrackedRun
) -> None:
    # These import Ray, which must wait for ray_session.
    from raypruner.cluster.resources import place
    from raypruner.features.ray_prefill import prefill
    from raypruner.training.ray_train import TrainingTask, train

    asked, store, record = settings.resources, FeatureStore(storage / "features"), tracked.record
    keys_of = "resources.{0}_workers, {0}_cpus, {0}_gpus".format
    for_prefill = place(keys_of("prefill"), asked.prefill_workers, asked.prefill_cpus, asked.prefill_gpus, asked.wait_s)
    for_training = place(keys_of("train"), asked.train_workers, asked.train_cpus, asked.train_gpus, asked.wait_s)
    # At least a few shards for each worker, to even out their loads and to show progress.
    shard_steps = max(1, min(settings.prefill.shard_steps, len(corpus.steps) // (4 * for_prefill.workers)))
    try:
        shards = corpus.shards.write(run_folder / "shards", shard_steps)
    except OSError as error:
        raise UserError(f"storage: cannot write to {storage}: {summary(error)}") from None
    tracked.start()
    say(f"prefill: {len(corpus.steps)} steps on {for_prefill.workers} {'GPU' if for_prefill.gpus else 'CPU'} worker(s)")
    try:
        keys, prefill_metrics = prefill(
            shards,
            len(corpus.steps),
            for_prefill,
            backbone=settings.backbone,
            context=settings.context,
            store=store,
            pass_tokens=settings.prefill.pass_tokens,
        )
    finally:
        shutil.rmtree(run_folder / "shards")

    def samples(held_out: bool) -> list[Sample]:
        rows = zip(keys, corpus.steps, corpus.held_out, strict=True)
        return [Sample(key, step.labels) for key, step, is_held_out in rows if is_held_out == held_out]

    def on_epoch(metrics: dict[str, float]) -> None:
        progress = f"epoch {metrics['epoch']}/{settings.train.epochs}"
        say(f"{progress}: loss {metrics['train_loss']:.4f}, validation F1 {metrics['val_f1']:.3f}")
        tracked.add_epoch(metrics)

    say(f"training on {for_training.workers} {'GPU' if for_training.gpus else 'CPU'} worker(s)")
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
    scores = {name: best[f"val_{name}"] for name in ("precision", "recall", "f1", "auc") if f"val_{name}" in best}
    record.metrics.update(scores, best_epoch=best["epoch"], **prefill_metrics)
