"""Scoring a real run turn by turn with and without the prefix cache, and concurrent requests together or one by one.

python -m benchmarks.prefix_cache val-runs.jsonl.gz HEAD [--layer 2]
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.timing import report, seconds
from benchmarks.workloads import read_jsonl
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.logs.run import Run
from raypruner.logs.step import Message
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.target import Target
from raypruner.tracking.registry import load_head


def steps_of(run):
    return [step for _, step in Run(tuple(map(Message.from_dict, run["messages"]))).steps() if step.output]


def scorers(saved):
    """Without the cache and with it, on the same weights."""
    model = load_model(saved.backbone, default_device())
    return [saved.scorer(Backbone(model, cache_mb=megabytes)) for megabytes in (0, 2048)]


def one_run(name, saved, steps):
    """The two take turns, so that both meet the same machine. Time runs from the step to its line scores."""
    anew, cached = scorers(saved)
    times, readings = {anew: 0.0, cached: 0.0}, {anew: [], cached: []}
    for step in steps:
        for scorer in times:
            times[scorer] += seconds(lambda scorer=scorer, step=step: readings[scorer].extend(scorer.read([step])))
    old, new = (np.concatenate(list(map(s.score, steps, readings[s]))) for s in times)
    target = Target(float(np.sort(old)[len(old) // 2 :][:2].mean()))  # between the two middle lines
    texts = [[Pruner(s).decide(*pair, target).text for pair in zip(steps, readings[s], strict=True)] for s in times]
    report(
        name,
        turns=len(steps),
        anew_s=times[anew],
        cached_s=times[cached],
        speedup=times[anew] / times[cached],
        anew_tokens=anew.engine.forwarded_tokens,
        cached_tokens=cached.engine.forwarded_tokens,
        cache_mb=cached.engine.prefixes.tree.held_bytes / 2**20,
        lines=len(old),
        largest_score_change=float(np.abs(old - new).max()),
        lines_that_cross=int(((old > target.threshold) != (new > target.threshold)).sum()),
        outputs_that_differ=sum(a != b for a, b in zip(*texts, strict=True)),
    )


def concurrent(saved, steps):
    anew, _ = scorers(replace(saved, context=replace(saved.context, mode="short")))
    anew.read(steps)
    times = {"together_s": [], "one_by_one_s": []}
    for _ in range(3):
        times["together_s"].append(seconds(lambda: anew.read(steps)))
        times["one_by_one_s"].append(seconds(lambda: [anew.read([step]) for step in steps]))
    report("concurrent", requests=len(steps), **{name: float(np.median(found)) for name, found in times.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("runs")
    parser.add_argument("head")
    parser.add_argument("--run", type=int, default=23, help="its place in the file")
    parser.add_argument("--layer", type=int, help="fewer layers than the head's, to save time; scores then mean little")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--window", type=int, default=32768)
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--no-thought", action="store_true", help="the paper's context")
    parser.add_argument("--concurrent", type=int, help="time this many requests of different runs instead")
    options = parser.parse_args()
    head, runs = load_head(options.head, None, None).with_verified_backbone(), read_jsonl([options.runs])
    head = replace(
        head,
        backbone=replace(head.backbone, layer=options.layer or head.backbone.layer, precision=options.precision),
        context=replace(head.context, mode="history", max_tokens=options.window, thought=not options.no_thought),
    )
    if options.concurrent:
        eligible = ([step for step in steps_of(run) if len(step.output) >= 500] for run in runs[: options.concurrent])
        concurrent(head, [steps[len(steps) // 2] for steps in eligible])
    else:
        one_run("prefix cache", head, steps_of(runs[options.run])[: options.turns])
