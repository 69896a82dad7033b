"""Timing work that may run on a GPU, and printing results."""

import json
import statistics
import sys
import time


def seconds(work, repeats=1):
    """The median wall time."""
    times = []
    for _ in range(repeats):
        _finish_queued_work()
        started = time.perf_counter()
        work()
        _finish_queued_work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def warm_seconds(work, repeats):
    work()
    return seconds(work, repeats)


def report(name, **figures):
    rounded = {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in figures.items()}
    print(f"{name}: {json.dumps(rounded)}", flush=True)


def _finish_queued_work():
    torch = sys.modules.get("torch")  # the server's benchmarks run in a plain install, which has none
    if torch and torch.cuda.is_available():
        torch.cuda.synchronize()
