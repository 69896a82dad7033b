"""The pruners under test. Each arm keeps its results in a folder that is named by all that decides them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from raypruner.bench.settings import BenchSettings
from raypruner.client.control import ask
from raypruner.evaluation.contenders import check_baselines
from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.workers.heads import NamedHead
from raypruner.support.digest import digest
from raypruner.support.errors import redact

NO_PRUNING = "none"


@dataclass(frozen=True)
class Arm:
    name: str
    folder: str
    head: SavedHead | None = field(default=None, repr=False)
    baseline: str | None = None
    url: str | None = None
    """The address of a running `raypruner serve`."""


def load_arms(settings: BenchSettings, heads: Sequence[str | None], baselines: Sequence[str]) -> list[Arm]:
    """The first arm is the one without pruning."""
    check_baselines(baselines)
    return [Arm(NO_PRUNING, NO_PRUNING), *_pruning_arms(settings, heads, baselines)]


def _pruning_arms(settings: BenchSettings, heads: Sequence[str | None], baselines: Sequence[str]) -> Iterator[Arm]:
    def folder(name: str, *identity: object) -> str:
        shared = settings.model_dump(include={"timing", "min_chars", "guards", "budget"}, exclude_defaults=True)
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[-40:].strip('-')}-{digest(shared, *identity)[:8]}"

    for name in dict.fromkeys(baselines):
        if name != NO_PRUNING:
            own = settings.baseline.model_dump(include={name}, exclude_defaults=True)
            yield Arm(name, folder(name, own), baseline=name)
    for reference in dict.fromkeys(heads):
        name, target = redact(reference or "default"), (settings.threshold, settings.recall)
        if reference and reference.startswith(("http://", "https://")):
            yield Arm(name, folder("served", ask(reference, "GET", "/raypruner/head")["id"], target), url=reference)
        else:
            head = NamedHead.load(settings.model_copy(update={"head": reference}))
            yield Arm(name, folder(name, head.id, target), head.saved)
