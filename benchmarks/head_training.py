"""Training from stored features: the product's loop beside the baseline."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from benchmarks import baseline
from benchmarks.timing import report, seconds
from raypruner.features.store import Features, FeatureStore
from raypruner.heads.token_head import HeadConfig
from raypruner.training.batches import Sample
from raypruner.training.config import TrainConfig
from raypruner.training.loop import Trainer

_TOKENS_PER_LINE = 12


def output_lengths(tokenizer, records):
    outputs = [record["tool_response"] for record in records]
    return [len(tokens) for tokens in tokenizer(outputs, add_special_tokens=False, verbose=False)["input_ids"]]


@contextmanager
def stored_features(lengths, width, device):
    """The same random features in both sides' formats. Kept lines are shifted, so there is something to learn."""
    rng, samples = np.random.default_rng(0), []
    torch.manual_seed(0)
    shift = torch.randn(width, device=device) * width**-0.5
    with tempfile.TemporaryDirectory() as scratch:
        store = FeatureStore(Path(scratch))

        def write_each():
            for number, length in enumerate(lengths):
                token_lines = torch.arange(length, dtype=torch.int32) // _TOKENS_PER_LINE
                samples.append(Sample(f"{number:040}", rng.random(int(token_lines[-1]) + 1) < 0.25))
                labels = torch.from_numpy(samples[-1].labels)[token_lines].float()
                hidden = (
                    (torch.randn(length, width, device=device) + labels.to(device)[:, None] * shift).bfloat16().cpu()
                )
                store.write(samples[-1].key, Features(hidden, token_lines))
                yield hidden, labels, len(samples[-1].labels)

        yield store, samples, baseline.MappedFeatures(Path(scratch, "mapped.bin"), write_each())


def _train(store, samples, device, dropout=0.4, **settings):
    config = TrainConfig(**settings)
    trainer = Trainer(store, samples, HeadConfig(dropout=dropout), config, device)
    return [trainer.train_epoch(epoch)["train_loss"] for epoch in range(config.epochs)]


def compare(lengths, width, device, batch_size, variants):
    """`variants` names settings of ours. Each is timed from an empty cache; the baseline's epochs are all alike."""
    with stored_features(lengths[:batch_size], width, device) as (store, samples, mapped):  # loads the kernels
        baseline.train(mapped, device, batch_size, epochs=1)
        _train(store, samples, device, batch_size=batch_size, epochs=1)
    with stored_features(lengths, width, device) as (store, samples, mapped):
        baseline_rate = sum(lengths) / seconds(lambda: baseline.train(mapped, device, batch_size, epochs=1))
        rates = {}
        for name, settings in variants.items():
            elapsed = seconds(lambda: _train(store, samples, device, batch_size=batch_size, **settings))  # noqa: B023
            rates[name] = rate = settings["epochs"] * sum(lengths) / elapsed
            report(
                f"head training, d={width}, batch {batch_size}, {name}",
                baseline_tokens_per_s=baseline_rate,
                ours_tokens_per_s=rate,
                speedup=rate / baseline_rate,
                tflops=rate * 12 * width**2 / 1e12,
            )
    return rates


def check_loss_curve(lengths, width, device, batch_size):
    """Without dropout, whose masks depend on the padding, the two loops must learn alike."""
    epochs, rate = 4, 3e-4
    with stored_features(lengths, width, device) as (store, samples, mapped):
        expected = baseline.train(mapped, device, batch_size, epochs, rate, dropout=0)
        curve = _train(store, samples, device, dropout=0, batch_size=batch_size, epochs=epochs, learning_rate=rate)
    gap = max(abs(ours / theirs - 1) for ours, theirs in zip(curve, expected, strict=True))
    report("loss curve", baseline=np.round(expected, 5).tolist(), ours=np.round(curve, 5).tolist(), largest_gap=gap)
    if not gap < 0.02:
        raise SystemExit("the loss curves differ by more than 2%")
