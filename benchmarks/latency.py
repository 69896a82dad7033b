"""What the server adds to a request while it is scoring: python -m benchmarks.latency val-runs.jsonl.gz [--head REF]"""

import argparse
import json
import threading
import time
from collections import Counter
from statistics import median

import httpx
import numpy as np

from benchmarks.interfaces import CALL, HISTORY, source_lines
from benchmarks.server import scripted_upstream, served
from benchmarks.timing import report, seconds
from benchmarks.workloads import read_jsonl
from raypruner.pruning.protocol import PruneRequest, answer
from raypruner.pruning.pruner import Pruner
from raypruner.tracking.registry import load_head


def prompts_of(messages):
    return [messages[:turn] for turn, message in enumerate(messages) if message["role"] == "assistant"]


def chat(http, url, messages):
    """The seconds to the answer's first byte, and what became of the outputs."""
    body, started = json.dumps({"model": "scripted", "messages": messages, "stream": True}), time.perf_counter()
    with http.stream("POST", f"{url}/v1/chat/completions", content=body) as response:
        chunks = response.raise_for_status().iter_raw()
        next(chunks)
        took = time.perf_counter() - started
        list(chunks)
    return took, response.headers.get("x-raypruner-outputs", "")


def outcomes(http, url):
    return Counter(http.get(f"{url}/raypruner/savings").json()["chat"]["outputs"])


def prune(http, url, head):
    """The same new output goes to both in turn."""
    pruner, pairs = Pruner.load(load_head(head)), []
    for number in range(105):
        record = {"history": HISTORY, "tool_call": CALL, "tool_response": f"{number}\n{source_lines(30)}"}
        here = seconds(lambda record=record: answer(pruner, PruneRequest.model_validate(record)))
        time.sleep(0.05)  # torch's idle threads spin for a moment
        pairs.append((here, seconds(lambda record=record: http.post(f"{url}/prune", json=record).raise_for_status())))
        time.sleep(0.05)
    here, there = 1000 * np.array(pairs[5:]).T
    report("prune", in_process_ms=median(here), http_ms=median(there), added_ms=median(there - here))


def first_byte(http, url, upstream, runs):
    """The turns of real runs around 200 KB, while another client keeps the backbone busy."""
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            record = {"history": HISTORY, "tool_call": CALL, "tool_response": f"{time.time()}\n{source_lines(60)}"}
            http.post(f"{url}/prune", json=record)

    (busy := threading.Thread(target=keep_busy)).start()
    pairs, sizes, before = [], [], outcomes(http, url)
    for run in runs:
        near = [prompt for prompt in prompts_of(run["messages"]) if 170_000 < len(json.dumps(prompt)) < 230_000]
        for messages in near[:20]:
            pairs.append([chat(http, target, messages)[0] for target in (upstream.url, url)])
            sizes.append(len(json.dumps(messages)))
            time.sleep(1)
    done.set()
    busy.join()
    direct, proxied = 1000 * np.array(pairs).T
    added = {"added_ms": median(proxied - direct), "added_p90_ms": float(np.percentile(proxied - direct, 90))}
    decided = dict(outcomes(http, url) - before)
    report("first byte", requests=len(pairs), kb=median(sizes) / 1000, direct_ms=median(direct), **added, **decided)


def in_time(http, url, upstream, messages):
    """Whether outputs are scored by their second appearance, when the model takes 5 s a turn."""
    upstream.delay_s, before = 5, outcomes(http, url)
    for prompt in prompts_of(messages):
        chat(http, url, prompt)
    report("in time", turns=len(prompts_of(messages)), **(outcomes(http, url) - before))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("--head", default="default")
    parser.add_argument("--run", type=int, default=13, help="its place in the file")
    parser.add_argument("--only", nargs="+", default=["prune", "first-byte", "in-time"])
    options = parser.parse_args()
    runs = read_jsonl([options.runs])
    with (
        scripted_upstream() as upstream,
        served("--head", options.head, "--upstream", upstream.url) as (url, _),
        httpx.Client(timeout=60, trust_env=False) as http,
    ):
        usage = upstream.cache.charge("", {"model": "", "input": "."})
        upstream.cache.charge = lambda *_: usage  # its model of a cache would take longer than the proxy
        if "prune" in options.only:
            prune(http, url, options.head)
        if "first-byte" in options.only:
            first_byte(http, url, upstream, runs[: options.run] + runs[options.run + 1 :])
        if "in-time" in options.only:
            in_time(http, url, upstream, runs[options.run]["messages"])


if __name__ == "__main__":
    main()
