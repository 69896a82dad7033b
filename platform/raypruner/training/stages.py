"""What the training job and a sweep do before they train: check, read and prefill."""

import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import TypeVar

from raypruner.backbone.config import BackboneConfig, ContextConfig, ShardingConfig
from raypruner.backbone.identity import fit, pin
from raypruner.features.shards import read_shard
from raypruner.features.store import FeatureStore
from raypruner.support.console import Progress, say
from raypruner.support.errors import UserError, redact
from raypruner.support.placement import Placement
from raypruner.support.prefetch import FanOut, in_process
from raypruner.support.storage import (
    ENDPOINT_VARIABLE,
    Location,
    home,
    locate,
    make_private,
    remove_folder,
)
from raypruner.tracking.runs import flat_parameters
from raypruner.training.batches import NO_FOLD, Sample
from raypruner.training.corpus import BUNDLED_SAMPLE, Corpus, locations_in, read_corpus
from raypruner.training.folds import deal_folds
from raypruner.training.settings import JobSettings
from raypruner.training.whole_runs import identity, with_whole_runs

AnySettings = TypeVar("AnySettings", bound=JobSettings)


@dataclass(frozen=True)
class PrefillTask:
    shards: Sequence[Location]
    backbone: BackboneConfig
    context: ContextConfig
    sharding: ShardingConfig
    store: FeatureStore
    placement: Placement
    pooled: bool = False


@dataclass(frozen=True)
class Cluster:
    """The work that a job leaves to a cluster. The functions of these names in `raypruner.cluster` do it on Ray."""

    place: Callable[..., Placement]
    prefill: Callable[[PrefillTask, int], tuple[list[str], dict[str, float]]]
    train: Callable[..., list[dict[str, float]]]
    default_parallelism: Callable[[int | None, float], int | None]
    run_trials: Callable[..., None]


def pinned(settings: AnySettings) -> AnySettings:
    if not settings.head.reads_backbone:
        if (settings.backbone, settings.context) != (BackboneConfig(), ContextConfig()):
            raise UserError("backbone, context: a light head reads no backbone; use --config line for one that does")
        return settings
    backbone = pin(settings.backbone)
    return settings.model_copy(update={"backbone": backbone, "context": fit(backbone, settings.context)})


def prepare(settings: AnySettings, fan_out: FanOut = in_process) -> tuple[AnySettings, Corpus, Location]:
    """Check all that can be checked without a cluster, and pin the backbone."""
    if settings.s3_endpoint:
        os.environ[ENDPOINT_VARIABLE] = settings.s3_endpoint  # MLflow's own S3 client reads it too
    if settings.runs and settings.head.reads_backbone:
        raise UserError("runs: only a head of kind light learns from whole runs")
    if settings.times and len(settings.times) != len(locations_in(settings.data)):
        raise UserError("times: give one number for each entry of data")
    settings = pinned(settings)
    corpus = read_corpus(settings.data or BUNDLED_SAMPLE, settings.val, settings.split, settings.labels, fan_out)
    train_steps, val_steps = corpus.sizes().values()
    use = f"{train_steps} steps to train on, {val_steps} to validate"
    if settings.cross_validates():
        corpus = replace(corpus, held_out=[True] * len(corpus.steps))
        use = f"{len(corpus.steps)} steps in {settings.head.folds} folds"
    if settings.data is None:
        say("no data=PATH given: using the bundled sample, which shows the mechanics and not the quality")
    say(f"data: {use}; " + (f"backbone {settings.backbone.model}" if settings.head.reads_backbone else "no backbone"))
    storage = locate(settings.storage) if settings.storage else make_private(home())
    return settings, corpus, storage.resolve() if isinstance(storage, Path) else storage


def parameters(settings: JobSettings, corpus: Corpus) -> dict[str, str]:
    unused = () if settings.head.reads_backbone else ("backbone", "context", "sharding")
    values = settings.model_dump(exclude={"mlflow", *unused})
    values |= corpus.sizes() | {"data_fingerprint": corpus.fingerprint}
    if settings.cross_validates():  # every step is on both sides, for different members
        values["train_steps"] = len(corpus.steps)
    return flat_parameters(values)


def feature_identity(settings: JobSettings) -> object:
    """Return a value that is equal for settings that train on the same samples."""
    return (
        settings.backbone,
        settings.context,
        settings.head.kind,
        settings.head.folds,
        str(settings.runs),
        str(settings.times),
    )


def unique_name() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def shell_command(settings: JobSettings, *words: str) -> str:
    endpoint = f"{ENDPOINT_VARIABLE}={shlex.quote(redact(settings.s3_endpoint))} " if settings.s3_endpoint else ""
    return endpoint + shlex.join(["raypruner", *words])


def serve_command(settings: JobSettings, head: str, *overrides: str) -> str:
    needs = [f"sharding.ranks={settings.sharding.ranks}"] * (settings.sharding.ranks > 1)
    needs += ["trust_remote_code=true"] * settings.backbone.trust_remote_code
    needs += ["backbone.engine=vllm"] * (settings.backbone.engine == "vllm")
    return shell_command(settings, "serve", *needs, *overrides, "--head", head)


def place_prefill(settings: JobSettings, cluster: Cluster) -> Placement:
    asked, keys = settings.resources, "resources.prefill_workers, prefill_cpus, prefill_gpus, sharding.ranks"
    ranks = settings.sharding.ranks
    return cluster.place(keys, asked.prefill_workers, asked.prefill_cpus, asked.prefill_gpus, asked.wait_s, ranks)


@contextmanager
def written_shards(settings: JobSettings, corpus: Corpus, folder: Location, workers: int) -> Iterator[list[Location]]:
    shards = corpus.shards.write(folder, settings.shard_size(len(corpus.steps), workers))
    try:
        yield shards
    finally:
        remove_folder(folder)


def prefill_samples(
    settings: JobSettings,
    corpus: Corpus,
    shards: Sequence[Location],
    store: FeatureStore,
    placement: Placement,
    cluster: Cluster,
) -> tuple[list[Sample], list[Sample], dict[str, float]]:
    """Store the features that are missing. Returns the samples to train and validate on, and measures of the work."""
    head, keys, metrics = settings.head, list(map(str, range(len(corpus.steps)))), dict[str, float]()
    if head.reads_backbone:
        say(f"prefill: {len(corpus.steps)} steps on {placement.describe()}")
        work = PrefillTask(
            shards, settings.backbone, settings.context, settings.sharding, store, placement, head.per_line
        )
        keys, metrics = cluster.prefill(work, len(corpus.steps))
    learned = [settings.cross_validates() or not held_out for held_out in corpus.held_out]
    dealt = iter(deal_folds(list(compress(corpus.steps, learned)), head.folds, settings.split))
    folds = [next(dealt) if is_learned else NO_FOLD for is_learned in learned]
    samples = [
        Sample(
            key,
            step.labels,
            step.line_chars,
            step.task,
            None,
            fold,
            step.shows_code,
            step.by_hindsight,
            step.repo or step.task,
        )
        for key, step, fold in zip(keys, corpus.steps, folds, strict=True)
    ]
    identities, unlabelled = [""] * len(samples), list[Sample]()
    for shard in Progress("reading cues", len(shards), "shards").over(shards) if head.per_line else ():
        for number, step in read_shard(shard).items():
            samples[number] = replace(samples[number], cues=head.head_class().cues(step))
            identities[number] = identity(step)
    if not head.reads_backbone:
        samples, unlabelled = with_whole_runs(samples, identities, settings)
    times = [settings.times[step.source] if settings.times else 1 for step in corpus.steps]
    train = [sample for sample, count in compress(zip(samples, times, strict=True), learned) for _ in range(count)]
    return [*train, *unlabelled], list(compress(samples, corpus.held_out)), metrics
