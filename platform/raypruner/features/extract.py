"""Filling the feature store, with tokenizing, compute and writing overlapped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.engine import Engine
from raypruner.backbone.prompts import Prompt, PromptBuilder
from raypruner.features.store import Features, FeatureStore, feature_key
from raypruner.heads.line_head import line_means
from raypruner.logs.step import Step
from raypruner.support.errors import UserError
from raypruner.support.prefetch import map_ahead
from raypruner.text.lines import split_lines

_TOKENIZING_THREADS = 2
_WRITING_THREADS = 4
_WRITES_IN_FLIGHT = 32
_Missing = dict[str, tuple[Prompt, int | None]]


@dataclass
class Extraction:
    """One key for each step, in order, and the work that it took."""

    keys: list[str] = field(default_factory=list)
    computed_steps: int = 0
    prompt_tokens: int = 0
    """What a plain pass over each computed step would have forwarded."""
    forwarded_tokens: int = 0
    rank_weight_bytes: int = 0


@dataclass(frozen=True)
class _Download:
    key: str
    features: Features
    finite: Tensor
    done: torch.cuda.Event | None


def pooled_rows(step: Step, pooled: bool) -> int | None:
    return len(split_lines(step.output)) if pooled else None


class Extractor:
    def __init__(
        self,
        config: BackboneConfig,
        prompts: PromptBuilder,
        load_backbone: Callable[[], Engine],
        store: FeatureStore,
        pooled: bool = False,
    ) -> None:
        """With `pooled`, a row for each line is stored in place of one for each token."""
        self._pooled = pooled
        self._config, self._prompts, self._load_backbone, self._store = config, prompts, load_backbone, store

    @cached_property
    def _backbone(self) -> Engine:
        """The engine is loaded on first need, so that a rerun loads nothing."""
        return self._load_backbone()

    def extract(self, shards: Iterable[Sequence[Step]]) -> Extraction:
        """Store the features that are missing. Prefixes are shared within a shard."""
        result = Extraction()
        downloads = self._compute(map_ahead(self._tokenize, shards, _TOKENIZING_THREADS, _TOKENIZING_THREADS), result)
        result.computed_steps = sum(1 for _ in map_ahead(self._write, downloads, _WRITING_THREADS, _WRITES_IN_FLIGHT))
        return result

    def _tokenize(self, steps: Sequence[Step]) -> tuple[list[str], _Missing]:
        wanted = [(self._prompts.build(step), pooled_rows(step, self._pooled)) for step in steps]
        keys = [feature_key(self._config, *pair) for pair in wanted]
        return keys, {key: pair for key, pair in zip(keys, wanted, strict=True) if key not in self._store}

    def _compute(self, shards: Iterable[tuple[list[str], _Missing]], result: Extraction) -> Iterator[_Download]:
        started: set[str] = set()
        for all_keys, missing in shards:
            result.keys += all_keys
            keys = [key for key in missing if key not in started]
            if not keys:
                continue
            started.update(keys)
            prompts = [missing[key][0] for key in keys]
            before = self._backbone.forwarded_tokens
            for index, hidden in self._backbone.features(prompts):
                lines = torch.from_numpy(prompts[index].token_lines)
                if count := missing[keys[index]][1]:
                    hidden, lines = line_means(hidden, lines, count), torch.arange(count, dtype=torch.int32)
                # The copies are queued behind the pass; the writing thread waits for them, not this one.
                copy, finite = (tensor.to("cpu", non_blocking=True) for tensor in (hidden, hidden.isfinite().all()))
                done = torch.cuda.current_stream().record_event() if hidden.is_cuda else None
                yield _Download(keys[index], Features(copy, lines), finite, done)
            result.prompt_tokens += sum(len(chunk) for prompt in prompts for chunk in prompt.chunks())
            result.forwarded_tokens += self._backbone.forwarded_tokens - before
            result.rank_weight_bytes = self._backbone.rank_weight_bytes

    def _write(self, download: _Download) -> None:
        if download.done is not None:
            download.done.synchronize()
        if not download.finite:
            raise UserError(
                f"backbone.model: {self._config.model} gave non-finite features; try backbone.precision=float32"
            )
        self._store.write(download.key, download.features)
