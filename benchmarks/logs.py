"""Reading, choosing and labelling at scale: python -m benchmarks.logs val-runs.jsonl.gz [STEPS]

The runs are copied, a file each, under new tasks and repositories until they hold that many outputs.
"""

import gzip
import json
import random
import resource
import sys
import tempfile
import time
from itertools import count, cycle
from pathlib import Path

import numpy as np

from raypruner.commands.label_logs import label_logs
from raypruner.labelling.selection import Candidate, select
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.kinds import KINDS
from raypruner.logs.reading import read_runs


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def write_copies(runs, folder, steps):
    for number, run in zip(count(), cycle(runs)):
        task = {"role": "user", "content": f"<task>Copy {number}.</task>"}
        messages = [run["messages"][0], task, *run["messages"][1:]]
        copy = {"instance_id": f"owner__repo{number % 300}-{number}", "messages": messages}
        (folder / f"{number}.json").write_text(json.dumps(copy))
        if (steps := steps - sum(message["role"] == "tool" for message in messages)) <= 0:
            return


def random_candidates(size):
    """Far more varied than real logs, which is the hard case."""
    chance = random.Random(0)
    facets = [f"repo{n}" for n in range(size // 30)], list("abcdefghij"), KINDS, range(1, 300), range(100)
    return [Candidate(b"%d" % number, *map(chance.choice, facets)) for number in range(size)]


def dense_greedy(candidates, budget):
    """Facility location as it is usually written: every similarity, and every gain at every pick."""
    columns = [np.unique(column, return_inverse=True)[1] for column in list(zip(*candidates, strict=True))[1:]]
    similarity = sum((column[:, None] == column).astype(np.float32) for column in columns)
    nearest = np.zeros(len(candidates), np.float32)
    for _ in range(budget):
        nearest = np.maximum(nearest, similarity[np.maximum(similarity - nearest, 0).sum(1).argmax()])


def main():
    runs = list(map(json.loads, gzip.decompress(Path(sys.argv[1]).read_bytes()).splitlines()))
    steps = int(sys.argv[2]) if sys.argv[2:] else 100_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "logs")
        folder.mkdir()
        write_copies(runs, folder, steps)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        parsing = timed(lambda: sum(len(json.loads(path.read_bytes())) for path in folder.iterdir()))
        reading = timed(lambda: sum(1 for _ in read_runs([str(folder)])))
        print(f"{size:.0f} MB: json.loads alone {parsing:.1f} s, read_runs {reading:.1f} s")
        labelling = timed(lambda: label_logs([str(folder)], LabelSettings(), f"{scratch}/labels.jsonl", None, False))
        print(f"label: {labelling:.1f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    small, large = random_candidates(3000), random_candidates(steps)
    ours, dense = timed(lambda: select(small, 300)), timed(lambda: dense_greedy(small, 300))
    print(f"300 of 3,000: {ours:.2f} s, dense greedy {dense:.2f} s")
    for budget in (1000, 22_000):
        print(f"{budget:,} of {steps:,}: {timed(lambda budget=budget: select(large, budget)):.1f} s")


if __name__ == "__main__":
    main()
