"""The time from text to decision of the shipped heads, beside Headroom and LLMLingua-2, on the same outputs.

python -m benchmarks.pruners RECORDS.jsonl [--every N]
"""

import argparse
from dataclasses import replace
from functools import partial

from transformers import AutoTokenizer

from benchmarks.timing import report, seconds
from raypruner.baselines import load_baseline
from raypruner.baselines.headroom import Headroom
from raypruner.baselines.settings import BaselineSettings
from raypruner.logs.entries import entries_of
from raypruner.logs.reading import read_logs
from raypruner.logs.source import find_sources
from raypruner.logs.step import Message
from raypruner.pruning.pruner import Pruner
from raypruner.tracking.registry import SHIPPED, load_head

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLMLINGUA = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"


def prune(pruner, steps):
    """Every output is scored, also those that the guards would pass through."""
    for step in steps:
        pruner.decide(step, pruner.scorer.read([step])[0])


def compress(headroom, steps):
    for step in steps:
        call = replace(step.call, id="newest")
        before = [*step.history, Message("assistant", step.thought, (call,))]
        headroom.rewrite([*before, Message("tool", step.output, call_id=call.id)], len(before), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("--every", type=int, default=1, help="take only each Nth output")
    arguments = parser.parse_args()
    entries = (entry for item in read_logs(find_sources([arguments.records])) for entry in entries_of(item))
    warm_up, *steps = [replace(entry.step, reply=None) for entry in entries][:: arguments.every]
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tokens = sum(len(tokenizer(step.output, verbose=False).input_ids) for step in steps)
    report("input", outputs=len(steps), tokens=tokens)

    headroom = Headroom()  # it points tiktoken at local vocabularies, which LLMLingua-2 would download
    llmlingua = load_baseline("llmlingua2", BaselineSettings(llmlingua2={"model": LLMLINGUA}))
    work = {name: partial(prune, Pruner.load(load_head(name))) for name in SHIPPED}
    work |= {"headroom": partial(compress, headroom), "llmlingua2": partial(prune, Pruner(llmlingua))}
    times = {}
    for name, run in work.items():
        run([warm_up])
        times[name] = took = seconds(partial(run, steps))
        each = {"ms_a_token": 1000 * took / tokens, "ms_an_output": 1000 * took / len(steps)}
        report(name, **each, times_default=took / times["default"])


if __name__ == "__main__":
    main()
