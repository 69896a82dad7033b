"""What the guards catch, and what they cost, on labelled runs.

python -m benchmarks.guards train-runs.jsonl.gz
"""

import argparse
import gzip
import json
import time
from collections import Counter, defaultdict

import numpy as np

from raypruner.logs.framing import inserted_lines, notice_lines
from raypruner.logs.step import Message, Step
from raypruner.pruning.decision import choose_lines
from raypruner.pruning.guards import GuardConfig, origin_of, protected, reason_to_skip, required_lines
from raypruner.text.lines import split_lines

NO_GUARDS = {"error_lines": False, "state_lines": False, "diff_headers": False, "data_context": False, "json": False}


def labelled_steps(path):
    """Yield each labelled output of a file of whole runs as its step, its label and the agent's later turns."""
    with gzip.open(path, "rt") as runs:
        for run in map(json.loads, runs):
            messages = tuple(map(Message.from_dict, run["messages"]))
            calls = {call.id: (turn, call) for turn, message in enumerate(messages) for call in message.calls}
            for label in run["labels"]:
                result = messages[label["step_idx"]]
                turn, call = calls[result.call_id]
                later = [message for message in messages[label["step_idx"] :] if message.role == "assistant"]
                step = Step(messages[:turn], messages[turn].content, call, result.content, reply=later[0])
                yield step, {**label, "repo": run["repo"], "agent": run["agent"]}, later


def forced_lines(step, lines, needed):
    """Return the lines that each guard keeps. Those that give context add to the lines labelled as needed."""
    harness, origin = inserted_lines(lines) | notice_lines(lines), origin_of(step)
    forced = {"harness": harness}
    for guard in ("error_lines", "state_lines"):
        forced[guard] = required_lines(lines, origin, GuardConfig(**{**NO_GUARDS, guard: True})) - harness
    bare = np.array(choose_lines(lines, needed, 0.5, GuardConfig(**NO_GUARDS), step))
    for guard in ("diff_headers", "data_context"):
        kept = np.array(choose_lines(lines, needed, 0.5, GuardConfig(**{**NO_GUARDS, guard: True}), step))
        forced[guard] = np.flatnonzero(kept & ~bare)
    return forced


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    config, whole, total, seconds, scored = GuardConfig(), Counter(), np.zeros(2), 0.0, 0
    stays = defaultdict(lambda: np.zeros(2))
    for step, label, _ in labelled_steps(parser.parse_args().runs):
        lines, is_whole = split_lines(step.output), label["confidence"] == "whole"
        needed = np.isin(np.arange(len(lines)) + 1, label["kept_frags"]) | is_whole
        chars = np.array([[len(line), len(line) * (not keep)] for line, keep in zip(lines, needed, strict=True)])
        total += chars.sum(0)
        started = time.process_time()
        reason = reason_to_skip(step, config)
        if not reason:
            choose_lines(lines, needed, 0.5, config, step)
            seconds, scored = seconds + time.process_time() - started, scored + len(lines)
        if is_whole:
            whole.update(all=1, by_kind=bool(protected(step, config)), at_all=bool(reason))
        for guard, indices in ({reason: range(len(lines))} if reason else forced_lines(step, lines, needed)).items():
            stays[guard] += chars[list(indices)].sum(0)
    print(
        f"outputs labelled whole: {whole['all']}; protected: {whole['by_kind']}; protected or short: {whole['at_all']}"
    )
    print(f"{'stays by':14} characters  of those labelled to drop")
    for guard, shares in sorted(stays.items(), key=lambda item: -item[1][1]):
        print(f"{guard:14} {shares[0] / total[0]:10.1%}  {shares[1] / total[1]:.1%}")
    print(f"CPU time of all guards: {seconds / scored * 1e6:.0f} microseconds a line")


if __name__ == "__main__":
    main()
