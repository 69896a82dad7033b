"""From records to features on disk: the product's extractor beside the baseline."""

import copy
import tempfile
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import baseline
from benchmarks.timing import report, seconds
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.features.extract import Extractor
from raypruner.features.shards import ShardWriter, read_shard
from raypruner.features.store import FeatureStore
from raypruner.logs.step import Step

WINDOW = 16384
SHARD_STEPS = 32


def packed_twin(model):
    """The product's backbone on the same weights, leaving `model` stock."""
    return Backbone(copy.deepcopy(model, {id(weight): weight for weight in model.parameters()}))


def compare(name, model, backbone, tokenizer, records):
    """Both sides get the records that fit the window whole, since the baseline skips the rest."""
    texts = [baseline.render(tokenizer, record) for record in records]
    encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    records = [record for record, tokens in zip(records, encoded, strict=True) if len(tokens) <= WINDOW]
    prompts = sorted(tokens for tokens in encoded if len(tokens) <= WINDOW)
    total = sum(map(len, prompts))
    distinct = total - sum(len(commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071 - lists

    with tempfile.TemporaryDirectory() as scratch:
        folder, results = Path(scratch), []
        builder = PromptBuilder(tokenizer, ContextConfig(max_tokens=WINDOW))
        extractor = Extractor(BackboneConfig(), builder, lambda: backbone, FeatureStore(folder / "features"))

        def ours():
            writer = ShardWriter()
            for record in records:
                writer.add(Step.from_dict(record), record)
            paths = writer.write(folder / "shards", SHARD_STEPS)
            results.append(extractor.extract(list(read_shard(path).values()) for path in paths))

        our_seconds = seconds(ours)
        # cuDNN's attention plans anew for every prompt length, which would double the baseline's time.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            baseline_seconds = seconds(lambda: baseline.prefill(model, tokenizer, records, folder))
    figures = {
        "samples": len(records),
        "prompt_tokens": total,
        "distinct_prefix_tokens": distinct,
        "forwarded_over_distinct": results[0].forwarded_tokens / distinct,
        "baseline_s": baseline_seconds,
        "ours_s": our_seconds,
        "speedup": baseline_seconds / our_seconds,
    }
    report(name, **figures)
    return figures
