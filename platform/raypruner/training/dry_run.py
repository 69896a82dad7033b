"""What a job would take, from the corpus, the tokenizer and the model's config alone."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.hardware import settle_precision
from raypruner.backbone.torch_engine.loading import empty_model
from raypruner.backbone.torch_engine.prefill import FEATURE_DTYPE
from raypruner.backbone.tree import distinct_tokens, partition
from raypruner.features.extract import pooled_rows
from raypruner.features.shards import read_shard
from raypruner.features.store import FeatureStore, feature_key
from raypruner.training.corpus import Corpus
from raypruner.training.settings import JobSettings

# The rest of a GPU is for a pass: its activations, the keys and values of a run, and one gathered layer.
_WEIGHTS_SHARE = 0.65


@dataclass
class Plan:
    samples: int = 0
    stored_samples: int = 0
    prompt_tokens: int = 0
    tokens_to_forward: int = 0
    output_tokens: int = 0
    feature_bytes: int = 0
    weight_bytes: int = 0
    gpus_per_replica: int = 1


def plan(settings: JobSettings, corpus: Corpus, store: FeatureStore) -> Plan:
    ranks = settings.sharding.ranks
    backbone = settle_precision(
        settings.backbone, on_gpu=bool(settings.resources.prefill_gpus) or torch.cuda.is_available()
    )
    model, builder = (
        empty_model(backbone, getattr(torch, backbone.precision)),
        PromptBuilder.load(backbone, settings.context),
    )
    found, seen = Plan(samples=len(corpus.steps)), set()
    row_bytes = model.config.hidden_size * FEATURE_DTYPE.itemsize + 4
    with tempfile.TemporaryDirectory() as scratch:
        for shard in corpus.shards.write(Path(scratch), settings.shard_size(len(corpus.steps), workers=1)):
            missing = []
            for step in read_shard(shard).values():
                prompt, rows = builder.build(step), pooled_rows(step, settings.head.per_line)
                found.prompt_tokens += sum(map(len, prompt.chunks()))
                key = feature_key(backbone, prompt, rows)
                found.stored_samples += (stored := key in store)
                if key not in seen:
                    seen.add(key)
                    found.output_tokens += len(prompt.output)
                    found.feature_bytes += (rows or len(prompt.output)) * row_bytes
                    missing += [] if stored else [prompt]
            for hand in partition([prompt.tokens() for prompt in missing], ranks):
                found.tokens_to_forward += distinct_tokens(
                    [chunk for index in hand for chunk in missing[index].chunks()]
                )
    found.weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    # A power of two, so that the experts divide evenly.
    while found.weight_bytes / found.gpus_per_replica > _WEIGHTS_SHARE * settings.resources.gpu_memory_gb * 1e9:
        found.gpus_per_replica *= 2
    return found


def describe(found: Plan, settings: JobSettings) -> str:
    ranks, memory = settings.sharding.ranks, settings.resources.gpu_memory_gb
    weights_gb = found.weight_bytes / 1e9
    advice = f"; set sharding.ranks={found.gpus_per_replica}" if ranks < found.gpus_per_replica else ""
    return "\n".join(
        [
            f"samples:        {found.samples:,} ({found.stored_samples:,} already stored)",
            f"prompt tokens:  {found.prompt_tokens:,}, of which {found.tokens_to_forward:,} to forward",
            f"output tokens:  {found.output_tokens:,}",
            f"feature bytes:  {found.feature_bytes:,} ({found.feature_bytes / 1e9:.1f} GB)",
            f"weights:        {weights_gb:.1f} GB, {weights_gb / ranks:.1f} GB on each of {ranks} rank(s)",
            f"GPUs needed:    {found.gpus_per_replica} of {memory:g} GB for each backbone replica{advice}",
        ]
    )
