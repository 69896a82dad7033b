"""How long an agent waits for the proxy on logged runs: python -m benchmarks.latency val-runs.jsonl.gz [--every N]

Each request of each run goes to a scripted upstream twice, directly and through `raypruner serve`. The wait is the
difference in time to the first byte. Other arguments go to `raypruner serve`.
"""

import argparse
import json
from collections import Counter
from itertools import takewhile

import httpx
import numpy as np
from starlette.responses import JSONResponse

from benchmarks.server import first_byte_ms, resident_mb, scripted_upstream, served
from benchmarks.timing import report
from benchmarks.workloads import read_jsonl
from raypruner.pruning.guards import GuardConfig

PATH = "/v1/chat/completions"


def prompts_of(messages):
    return [messages[:turn] for turn, message in enumerate(messages) if message["role"] == "assistant"]


def waits_ms(http, url, upstream, run):
    """Yield each request's wait, and whether it is one of about 200 KB with nothing to score."""
    model = next((message["model"] for message in run["messages"] if "model" in message), "gpt-5.4")
    for messages in prompts_of(run["messages"]):
        body = json.dumps({"model": model, "messages": messages}).encode()
        wait = first_byte_ms(http, url + PATH, body) - first_byte_ms(http, upstream.url + PATH, body)
        newest = takewhile(lambda message: message["role"] != "assistant", reversed(messages))
        has_work = any(len(message["content"]) >= GuardConfig().min_chars for message in newest)
        yield wait, not has_work and 170_000 < len(body) < 230_000
        http.get(f"{url}/raypruner/savings")  # a real model's turn would outlast the counting, which this waits for


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth run")
    options, for_serve = parser.parse_known_args()
    runs = read_jsonl([options.runs])[:: options.every]
    with (
        scripted_upstream() as upstream,
        served("--upstream", upstream.url, *for_serve) as (url, server),
        httpx.Client(timeout=60, trust_env=False) as http,
    ):
        upstream.override = lambda _: upstream.seen.clear() or JSONResponse({})
        waits, most_mb = [], 0.0
        for run in runs:
            waits += waits_ms(http, url, upstream, run)
            most_mb = max(most_mb, resident_mb(server))
        outcomes = Counter(http.get(f"{url}/raypruner/savings").json()["chat"]["outputs"])
    median, p95, longest = map(float, np.percentile([wait for wait, _ in waits], [50, 95, 100]))
    figures = {"median_ms": median, "p95_ms": p95, "longest_ms": longest, "most_resident_mb": most_mb}
    report("wait", runs=len(runs), requests=len(waits), **figures, outputs=dict(outcomes.most_common()))
    if idle := [wait for wait, is_idle in waits if is_idle]:
        report("200 KB with nothing to score", requests=len(idle), median_ms=float(np.median(idle)))


if __name__ == "__main__":
    main()
