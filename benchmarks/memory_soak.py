"""Whether the memory of `serve` levels off: python -m benchmarks.memory_soak [--turns 2400] [serve's arguments]

Runs of ten turns go through the proxy, and each output through /prune too. Every output is new, and of one size.
It exits with an error if private memory varies by more than 2% over the second half.
"""

import argparse
import sys
import time
from collections import Counter
from itertools import count, islice

import httpx
from starlette.responses import JSONResponse

from benchmarks.server import private_mb, scripted_upstream, served, source_text
from benchmarks.timing import report

OUTPUT_CHARS, TURNS, SAMPLES = 3000, 10, 20


def requests(http):
    """Sends the next pair of requests each time it is advanced, and yields what /prune did."""
    from examples import record
    from gateways import Agent

    for number in count():
        if number % TURNS == 0:
            run = Agent(task=f"Fix bug {number}.")
        run.add(source_text(OUTPUT_CHARS, seed=2 * number)).post(http).raise_for_status()
        answer = http.post("/prune", json=record(source_text(OUTPUT_CHARS, seed=2 * number + 1), f"Fix bug {number}."))
        yield answer.raise_for_status().json()["skipped"] or "scored"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2400)
    options, for_serve = parser.parse_known_args()
    with (
        scripted_upstream() as upstream,
        served("--upstream", upstream.url, *for_serve) as (url, server),
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        upstream.override = lambda _: upstream.seen.clear() or JSONResponse({})
        work, outcomes, memory = requests(http), Counter(), []
        for _ in range(SAMPLES):
            outcomes.update(islice(work, options.turns // SAMPLES))
            time.sleep(0.3)  # so that no work is under way
            memory.append(round(private_mb(server), 1))
            print(f"{outcomes.total()} turns: {memory[-1]} MB", flush=True)
    second_half = memory[SAMPLES // 2 - 1 :]
    spread = max(second_half) / min(second_half) - 1
    report("memory soak", **outcomes, private_mb=memory, second_half_spread=spread)
    sys.exit(spread > 0.02)


if __name__ == "__main__":
    main()
