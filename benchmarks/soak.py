"""32 runs at once, with a worker and then a gateway killed on the way: python -m benchmarks.soak val-runs.jsonl.gz

Half go through the proxy and half through the client. Each line of a run's outputs carries the run's mark.
It exits with an error if any answer was wrong.
"""

import argparse
import asyncio
import contextlib
import re
import sys
from collections import Counter
from itertools import count

import httpx
import psutil
from starlette.responses import JSONResponse

from benchmarks.latency import prompts_of
from benchmarks.server import scripted_upstream, served
from benchmarks.timing import report
from benchmarks.workloads import read_jsonl
from raypruner.client import AsyncClient
from raypruner.logs.run import Run
from raypruner.logs.step import Message
from raypruner.text.lines import split_lines

RETRYABLE = (500, 502, 503, 504)


def marked(messages, mark):
    return [
        {**one, "content": re.sub(r"(?m)$", f" {mark}", one["content"])} if one["role"] in ("tool", "user") else one
        for one in messages
    ]


def is_pruning_of(text, original):
    """Whether putting the lines of each marker back gives the original."""
    lines = split_lines(original)
    return original == re.sub(
        r"(?m)^\(filtered \d+ lines: (\d+)-(\d+)\)\n?", lambda gap: "".join(lines[int(gap[1]) - 1 : int(gap[2])]), text
    )


async def through_the_proxy(http, messages, mark, counts, pause_s):
    settled = {}
    for prompt in prompts_of(messages):
        while True:
            try:
                request = {"json": {"model": "scripted", "messages": prompt}, "headers": {"x-api-key": mark}}
                response = await http.post("/v1/chat/completions", **request)
            except httpx.TransportError:
                counts["connection_errors"] += 1
            else:
                counts[f"proxy_{response.status_code}"] += 1
                if response.status_code not in RETRYABLE:
                    break
            await asyncio.sleep(1)
        sent, seen = [one["content"] for one in prompt if one["role"] == "tool"], response.raise_for_status().json()
        counts["wrong"] += not all(is_pruning_of(*pair) for pair in zip(seen, sent, strict=True))
        new = len(prompt) - max((n + 1 for n, one in enumerate(prompt) if one["role"] == "assistant"), default=0)
        read = seen[: len(seen) - sum(one["role"] == "tool" for one in prompt[len(prompt) - new :])]
        counts["wrong"] += any(settled.setdefault(number, text) != text for number, text in enumerate(read))
        await asyncio.sleep(pause_s)


async def through_the_client(url, messages, mark, counts, pause_s):
    async with AsyncClient(url, caller=mark) as client:
        for _, step in Run(tuple(map(Message.from_dict, messages))).steps():
            answer = await client.prune(step.output, vars(step.call), messages[: len(step.history)])
            counts[f"client_{answer.skipped or 'scored'}"] += 1
            counts["wrong"] += not is_pruning_of(answer.text, step.output) or answer.skipped == "refused"
            await asyncio.sleep(pause_s)


def replicas(server, name):
    found = []
    for process in server.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::ServeReplica:raypruner:{name}")
    return found


async def watch(server, seconds):
    """The memory of all replicas in MB, at each tenth of the time."""
    memory = []
    for tenth in range(1, 11):
        await asyncio.sleep(seconds / 10)
        memory.append(sum(process.memory_info().rss for process in replicas(server, "")) // 2**20)
        if name := {3: "Worker", 4: "Gateway"}.get(tenth):
            replicas(server, name)[0].kill()
    return memory


async def soak(url, server, runs, options):
    counts, numbers = Counter(wrong=0), count()
    async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False) as http:

        async def agent(play, target):
            while True:
                mark = f"run{(number := next(numbers))}"
                await play(target, marked(runs[number % len(runs)]["messages"], mark), mark, counts, options.pause)

        agents = [
            asyncio.create_task(agent(*way)) for way in [(through_the_proxy, http), (through_the_client, url)] * 16
        ]
        memory = await watch(server, options.seconds)
        counts["wrong"] += sum(not task.cancel() for task in agents)
        failures = [
            error for error in await asyncio.gather(*agents, return_exceptions=True) if isinstance(error, Exception)
        ]
        outputs = (await http.get("/raypruner/savings")).json()["chat"]["outputs"]
    report("soak", **dict(sorted(counts.items())), proxied_outputs=outputs, memory_mb=memory, failures=ascii(failures))
    return counts["wrong"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("--head", default="fast")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pause", type=float, default=5, help="between an agent's turns")
    options = parser.parse_args()
    with scripted_upstream() as upstream:

        def echo(seen):
            upstream.seen.clear()
            return JSONResponse(seen.outputs())

        upstream.override = echo
        with served("--head", options.head, "--upstream", upstream.url, "replicas=2", "gateways=2") as (url, server):
            sys.exit(bool(asyncio.run(soak(url, server, read_jsonl([options.runs]), options))))


if __name__ == "__main__":
    main()
