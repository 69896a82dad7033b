"""Our packed pass beside vLLM with its prefix cache, on the same token ids: python -m benchmarks.vllm_prefill --help"""

import argparse
import random
import time
from collections import Counter, defaultdict
from dataclasses import replace

import psutil

from benchmarks.agreement import distance, features
from benchmarks.timing import report
from benchmarks.workloads import read_jsonl, steps_of_runs
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.engine import load_engine
from raypruner.backbone.identity import fit, pin
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.tree import distinct_tokens
from raypruner.logs.step import Step


def cpu_seconds():
    """Of this process and of vLLM's."""
    return sum(sum(one.cpu_times()[:2]) for one in (psutil.Process(), *psutil.Process().children(recursive=True)))


def compare(name, engines, runs):
    """The engines take turns to go first. vLLM keeps its cache from run to run, and we start each run anew."""
    totals, found = Counter(), defaultdict(list)
    for number, prompts in enumerate(runs):
        for side, engine in list(engines.items())[:: (-1) ** number]:
            started, cpu, forwarded = time.perf_counter(), cpu_seconds(), engine.forwarded_tokens
            found[side] += features(engine, prompts)
            totals[f"{side}_s"] += time.perf_counter() - started
            totals[f"{side}_cpu_s"] += cpu_seconds() - cpu
            totals[f"{side}_tokens"] += engine.forwarded_tokens - forwarded
    chunks = [chunk for prompts in runs for prompt in prompts for chunk in prompt.chunks()]
    report(
        name,
        samples=sum(map(len, runs)),
        prompt_tokens=sum(map(len, chunks)),
        distinct_tokens=distinct_tokens(chunks),
        **totals,
        speedup=totals["vllm_s"] / totals["torch_s"],
        distance=distance(found["vllm"], found["torch"]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", default=[], help="labelled steps as JSON Lines")
    parser.add_argument("--runs", nargs="+", default=[], help="whole runs as JSON Lines with `messages`")
    parser.add_argument("--count", type=int, default=3, help="how many runs to draw from each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=BackboneConfig.model)
    parser.add_argument("--layer", type=int)
    parser.add_argument("--vllm-args", default="")
    options = parser.parse_args()
    backbone = pin(BackboneConfig(options.model, layer=options.layer))
    builder = PromptBuilder.load(backbone, fit(backbone, ContextConfig()))
    on_vllm = replace(backbone, engine="vllm", vllm_args=options.vllm_args)
    engines = {"vllm": load_engine(on_vllm), "torch": load_engine(backbone)}
    for engine in engines.values():
        features(engine, [builder.build(Step.from_dict({"tool_call": {"name": "ls"}, "tool_response": "a.py\n" * 99}))])

    labelled = defaultdict(list)
    for record in read_jsonl(options.corpus):
        labelled[record["run_id"]].append(record)
    whole = [steps for run in read_jsonl(options.runs) if (steps := steps_of_runs([run["messages"]]))]
    for name, runs in {"corpus": list(labelled.values()), "whole runs": whole}.items():
        if runs:
            drawn = random.Random(options.seed).sample(runs, options.count)
            compare(name, engines, [[builder.build(Step.from_dict(record)) for record in run] for run in drawn])


if __name__ == "__main__":
    main()
