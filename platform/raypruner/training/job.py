"""The main job: read, prefill, train, register."""

from raypruner.features.store import FeatureStore
from raypruner.heads.saved_head import SavedHead
from raypruner.support.console import Progress, say
from raypruner.support.digest import digest
from raypruner.support.llm import LlmSettings
from raypruner.support.prefetch import FanOut, in_process
from raypruner.support.storage import Location, locate, naming_storage, write_bytes
from raypruner.tracking.runs import RunRecord, TrackedRun
from raypruner.training import stages
from raypruner.training.corpus import Corpus
from raypruner.training.loop import best_scores
from raypruner.training.settings import JobSettings
from raypruner.training.task import TrainingTask

SAMPLE_WARNING = "**The data is only the bundled sample**, which shows the mechanics and says nothing of quality."
_SHOWN_SCORES = ("precision", "recall", "f1", "best_f1", "auc", "cut_at_90")


def dry_run(settings: JobSettings, fan_out: FanOut = in_process) -> str:
    """Describe what the job would take, without fetching weights."""
    from raypruner.training.dry_run import describe, plan

    # The same steps with hindsight labels, so that no LLM is paid.
    settings = settings.model_copy(update={"labels": settings.labels.model_copy(update={"llm": LlmSettings()})})
    with naming_storage():
        settings, corpus, storage = stages.prepare(settings, fan_out)
        if not settings.head.reads_backbone:
            lines = sum(len(step.labels) for step in corpus.steps)
            return f"samples:        {len(corpus.steps):,}, with {lines:,} lines\nGPUs needed:    none, and no prefill"
        return describe(plan(settings, corpus, FeatureStore(storage / "features")), settings)


def run_job(settings: JobSettings, corpus: Corpus, storage: Location, cluster: stages.Cluster) -> None:
    """Run the job on what `stages.prepare` returned."""
    run_folder = storage / "runs" / stages.unique_name()
    record = RunRecord(name=settings.mlflow.run_name or run_folder.name, parameters=stages.parameters(settings, corpus))
    asked, store = settings.resources, FeatureStore(storage / "features")
    for_prefill, keys = stages.place_prefill(settings, cluster), "resources.train_workers, train_cpus, train_gpus"
    for_training = cluster.place(keys, asked.train_workers, asked.train_cpus, asked.train_gpus, asked.wait_s)

    with TrackedRun(settings.mlflow, record) as tracked, naming_storage():
        if settings.data is None:
            tracked.describe(SAMPLE_WARNING)
        with stages.written_shards(settings, corpus, run_folder / "shards", for_prefill.workers) as shards:
            tracked.start()
            tracked.take_over(_identity(settings, corpus, storage))
            train, validation, work = stages.prefill_samples(settings, corpus, shards, store, for_prefill, cluster)
        say(f"training on {for_training.describe()}")
        recipe = settings.backbone, settings.context, settings.head, settings.train
        task = TrainingTask(store, train, validation, *recipe, run_folder, storage / "checkpoints")
        epochs = _Epochs(tracked, settings.train.epochs)
        history = cluster.train(task, for_training, epochs.on_start, epochs.on_epoch)
        record.metrics.update(best_scores(history, settings.train), **work)
        if settings.save_to:
            SavedHead.load(run_folder / "head").save(locate(settings.save_to))
        write_bytes(run_folder / "run.json", record.model_dump_json(indent=1).encode())
        model_uri = tracked.register(run_folder / "head") if tracked.finish() else None

    scores = ", ".join(f"{name} {record.metrics[name]:.3f}" for name in _SHOWN_SCORES if name in record.metrics)
    say(f"best epoch {record.metrics['best_epoch']:.0f}, on validation lines: {scores}")
    if model_uri:
        say(f"registered as {model_uri}")
    else:
        say(f"saved, but not in MLflow; later run: {stages.shell_command(settings, 'register', str(run_folder))}")
    say(f"serve it with: {stages.serve_command(settings, settings.save_to or str(run_folder / 'head'))}")


def _identity(settings: JobSettings, corpus: Corpus, storage: Location) -> str:
    """Two submissions have the same identity when the second can go on from the first."""
    recipe = settings.model_dump(include={"backbone", "context", "head", "train", "runs"})
    return digest(str(storage), corpus.fingerprint, corpus.held_out, recipe)


class _Epochs:
    """Tells the user and MLflow of each epoch."""

    def __init__(self, tracked: TrackedRun, total: int) -> None:
        self._tracked, self._total = tracked, total
        self._progress: Progress | None = None

    def on_start(self, finished: list[dict[str, float]]) -> None:
        if finished:
            say(f"going on from the checkpoint after epoch {len(finished)} of {self._total}")
            self._tracked.describe(f"The curves up to epoch {len(finished)} come from an earlier run's checkpoint.")
            self._tracked.record.epochs += finished

    def on_epoch(self, metrics: dict[str, float]) -> None:
        scores = f"loss {metrics['train_loss']:.4f}, validation F1 at best {metrics['val_best_f1']:.3f}"
        say(f"epoch {metrics['epoch']}/{self._total}: {scores}")
        if self._progress:
            self._progress.advance()
        else:  # the first epoch's time includes starting the workers, and would inflate the estimate
            self._progress = Progress("training", self._total - metrics["epoch"], "further epochs")
        self._tracked.add_epoch(metrics)
