"""What pruning adds to generation, and what it gives back, on a replayed run.

python -m benchmarks.generation val-runs.jsonl.gz HEAD
"""

import argparse
import time
from collections import Counter

from benchmarks.replay import Replay
from benchmarks.timing import report
from benchmarks.workloads import read_jsonl
from raypruner.backbone.engine import load_engine
from raypruner.generation.host import ChatEngine
from raypruner.pruning.pruner import Pruner
from raypruner.tracking.registry import load_head


def timed(owner, name, spent):
    """The device is waited for by the copy that follows each of these, or by the next token."""
    work = getattr(owner, name)

    def call(*arguments):
        started = time.perf_counter()
        result = work(*arguments)
        spent[name] += time.perf_counter() - started
        return result

    setattr(owner, name, call)


def measure(saved, messages, turns):
    """Two agents take turns, one with pruning and one without. Each has its own cache, and both write the log."""
    pruner, spent, totals = Pruner(saved.scorer(load_engine(saved.backbone, cache_mb=4096))), Counter(), Counter()
    engine = ChatEngine(saved, pruner.scorer, pruner.scorer.engine)
    whole, pruning = Replay(engine, messages, caller="whole"), Replay(engine, messages, pruner, "pruning")
    Replay(engine, [{"role": role, "content": "Hello."} for role in ("user", "assistant")], caller="warm-up").play(1)
    timed(engine.language_model, "prefill", spent)
    timed(engine, "read", spent)
    timed(engine.prompts, "span", spent)
    for turn in whole.turns[:turns]:
        plain = whole.play(turn)
        spent.clear()
        usage = pruning.play(turn)
        new, forwarded = (u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for u in (plain, usage))
        totals.update(
            turns=1,
            reply_tokens=usage["completion_tokens"],
            new_tokens=new,
            tokens_again=forwarded - new,
            prefill_s=spent["prefill"],
            again_s=spent["prefill"] * (forwarded - new) / forwarded,  # they share their passes with the new ones
            head_s=spent["read"] + spent["span"],
        )
    overhead = totals["again_s"] + totals["head_s"] + pruning.seconds["decisions"]
    report(
        "generation",
        **totals,
        decisions_s=pruning.seconds["decisions"],
        pruning_s=pruning.seconds["all"],
        whole_s=whole.seconds["all"],
        overhead_share=overhead / (pruning.seconds["all"] - overhead),
        net_time=pruning.seconds["all"] / whole.seconds["all"],
        last_prompt_tokens=[plain["prompt_tokens"], usage["prompt_tokens"]],
        output_chars=[
            sum(len(m["content"]) for m in r.messages[:turn] if m["role"] == "tool") for r in (whole, pruning)
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("runs")
    parser.add_argument("head")
    parser.add_argument("--run", type=int, default=10, help="its place in the file")
    parser.add_argument("--turns", type=int, help="only the first ones")
    options = parser.parse_args()
    run = read_jsonl([options.runs])[options.run]
    measure(load_head(options.head, None, None).with_verified_backbone(), run["messages"], options.turns)
