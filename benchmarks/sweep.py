"""Ten trials beside their bare training time: python -m benchmarks.sweep train.jsonl.gz val.jsonl.gz [--seeds 1]

The features must be stored already, as after `raypruner train --config small`, and all seeds but the last swept.
Bare is the training loop with its validation, on as many plain processes as the sweep has workers, without their
start-up. Trials all take the same work, so it is timed for one on each process and multiplied.
"""

import argparse
import math
import multiprocessing
import os
import subprocess
import time

import torch

from benchmarks.server import COMMAND
from benchmarks.timing import report
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.hardware import settle_precision
from raypruner.features.store import FeatureStore, feature_key
from raypruner.labelling.job import labelled_steps
from raypruner.support.settings import load_settings
from raypruner.support.storage import home
from raypruner.training.batches import Sample
from raypruner.training.loop import Trainer
from raypruner.training.stages import prepare
from raypruner.training.sweep.space import SweepSettings, variants


def samples_of(settings):
    settings, corpus, _ = prepare(settings)
    backbone = settle_precision(settings.backbone, on_gpu=False)
    prompts = PromptBuilder.load(backbone, settings.context)
    records = (record for path in (settings.data, settings.val) for _, record in labelled_steps(path, settings.labels))
    keys = [feature_key(backbone, prompts.build(record.step())) for record in records]
    samples = [Sample(key, step.labels, step.line_chars) for key, step in zip(keys, corpus.steps, strict=True)]
    return samples[: corpus.held_out.index(True)], samples[corpus.held_out.index(True) :]


def bare(settings, train, validation):
    torch.set_num_threads(1)
    started = time.perf_counter()
    store = FeatureStore(home() / "features")
    list(Trainer(store, train, settings.head, settings.train, torch.device("cpu")).fit(validation))
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--seeds", type=int, default=1)
    options, workers = parser.parse_args(), min(os.cpu_count(), 8)
    overrides = [f"data={options.train}", f"val={options.val}", f"sweep.seeds={options.seeds}"]
    settings = load_settings(SweepSettings, "ablation", overrides)
    samples = samples_of(settings)
    trials = [(one.settings, *samples) for one in variants(settings)]
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        bare_s = max(pool.starmap(bare, trials[-workers:], chunksize=1)) * math.ceil(len(trials) / workers)
    started = time.perf_counter()
    said = subprocess.run([*COMMAND, "sweep", *overrides], check=True, stderr=subprocess.PIPE, text=True).stderr
    sweep_s = time.perf_counter() - started
    assert f", {len(trials) * (options.seeds - 1)} done before" in said, said
    report("sweep", trials=len(trials), bare_s=bare_s, sweep_s=sweep_s, ratio=sweep_s / bare_s)


if __name__ == "__main__":
    main()
