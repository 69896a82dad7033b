"""How long `raypruner prune` takes from start to end, on an ordinary file and on huge inputs, and how long a
small output waits in a server behind a large one.

    python -m benchmarks.limits [--head REF]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.server import COMMAND, served, source_text
from raypruner.client import Client


def log(lines):
    return "".join(f"12:{n % 60:02}:07 INFO worker-{n % 7} took job {n}\n" for n in range(lines))


INPUTS = {
    "a file of 8,000 characters": source_text(8000, 0),
    "10,000 lines of log, the most that is scored": log(10_000),
    "150,000 short lines": "ok\n" * 150_000,
    "400,000 short lines": "ok\n" * 400_000,
    "one line of 2 MB": "word " * 420_000,
    "40,000 blank lines": "\n" * 40_000,
}


def prune(text, head):
    """Return the seconds, the CPU seconds and the peak memory in MB (on Linux) of one run."""
    with tempfile.TemporaryFile() as given:
        given.write(text.encode())
        given.seek(0)
        started, command = time.perf_counter(), [*COMMAND, "prune", "--goal", "Why is it slow?", "--head", head]
        process = subprocess.Popen(command, stdin=given, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def ask(client, text):
    answer = client.prune(text, {"name": "bash", "arguments": {"command": "./job.sh"}})
    return f"{answer.seconds:.2f} s ({answer.skipped or 'scored'})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--head", default="default")
    head = parser.parse_args().head
    for number, (name, text) in enumerate(INPUTS.items()):
        runs = [prune(text, head) for _ in range(1 if number else 5)]
        seconds, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"prune, {name}: {seconds:.2f} s, {cpu:.2f} s of CPU, {megabytes:.0f} MB", flush=True)
    with served("--head", head) as (url, _), Client(url) as client, ThreadPoolExecutor() as threads:
        for name, text in INPUTS.items():
            print(f"/prune, {name}: {ask(client, text)}", flush=True)
        large = threads.submit(ask, client, log(9_999))
        time.sleep(0.2)
        print(f"/prune, 100 lines behind 9,999: {ask(client, log(100))}; the large one: {large.result()}")
