"""The recall of labelled lines in what the proxy sends, which chooses by expected gain and not by a threshold.

python -m benchmarks.delivered RECORDS.jsonl RUNS.jsonl.gz [--head REF]
"""

import argparse
from collections import Counter, defaultdict
from itertools import accumulate

from benchmarks.timing import report
from raypruner.apis.conversation import Conversation
from raypruner.evaluation.replay import Replay
from raypruner.logs.files import records_in
from raypruner.logs.reading import read_runs
from raypruner.logs.records import LabelledRecord
from raypruner.pruning.memory import Memory
from raypruner.pruning.originals import Originals
from raypruner.pruning.policy import Policy, PolicySettings
from raypruner.pruning.pruner import Pruner
from raypruner.support.storage import locate
from raypruner.text.lines import split_lines
from raypruner.tracking.registry import load_head
from raypruner.training.whole_runs import identity


def decisions(replay, pruner):
    """Yield each output's step with the proxy's decision on it."""
    policy, memory = Policy(PolicySettings(), pruner.reason_to_skip, pruner.guards, Originals.pretended()), Memory()
    for conversation in Conversation.requests_in(replay.run.messages, replay.model):
        rewrite = policy.apply(conversation, memory, pruner.prune)
        yield from ((output.step, rewrite.decisions[output.key]) for output in rewrite.decided)


def fates(step, decision, needed):
    starts = [0, *accumulate(map(len, split_lines(step.output)))]
    for line in needed:
        edit = next((edit for edit in decision.edits if edit.start <= starts[line - 1] < edit.stop), None)
        yield "kept" if edit is None else "repeated" if edit.source else "lost"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("runs")
    parser.add_argument("--head", default="default")
    arguments = parser.parse_args()
    records = records_in(locate(arguments.records), LabelledRecord)
    labels = {identity(record.step(place)): record.kept_frags for place, record in records}
    pruner, counts = Pruner.load(load_head(arguments.head)), defaultdict(Counter)
    for replay in map(Replay, read_runs([arguments.runs])):
        for step, decision in decisions(replay, pruner):
            found = list(fates(step, decision, labels.pop(identity(step), ())))
            for name in ("all", replay.tariff.provider or "no model named"):
                counts[name].update(found)
    report("labelled outputs", not_in_the_runs=len(labels))
    for name, lines in counts.items():
        # The model has a repeated line elsewhere in its prompt.
        report(name, **lines, recall=1 - lines["lost"] / lines.total())


if __name__ == "__main__":
    main()
