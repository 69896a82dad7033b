"""What `serve` costs: its start, its memory, and the time it adds to a request: python -m benchmarks.overhead

The requests are of 200 KB and hold nothing to score: their outputs are all short, or were all decided on before.
Other arguments go to `raypruner serve`.
"""

import json
import sys
import time
from statistics import median, quantiles

import httpx
from starlette.responses import JSONResponse

from benchmarks.server import first_byte_ms, private_mb, resident_mb, scripted_upstream, served, source_text
from benchmarks.timing import report

REQUEST_BYTES, REQUESTS, STARTS = 200_000, 100, 5


def turns(api, output_chars):
    """Yields the request of each turn of a run, up to the full size."""
    from gateways import Agent

    run = Agent(api, f"Fix the parser for outputs of {output_chars}.")
    while len(json.dumps(run.body())) < REQUEST_BYTES:
        yield run.add(source_text(output_chars, seed=len(run.outputs)))
    yield run.add("ok")
    yield run.add("done")


def measure(http, url, server, upstream, api, output_chars):
    from gateways import PATHS

    for run in turns(api, output_chars):
        outcomes = run.post(http).headers["x-raypruner-outputs"]
    time.sleep(1)
    body, added, cpu = json.dumps(run.body()).encode(), [], sum(server.cpu_times()[:2])
    for _ in range(REQUESTS):
        direct, proxied = (first_byte_ms(http, base + PATHS[api], body, run.headers) for base in (upstream.url, url))
        added.append(proxied - direct)
        time.sleep(0.03)  # an agent's next request does not come while the last is still being counted
    cpu_ms = 1000 * (sum(server.cpu_times()[:2]) - cpu) / REQUESTS
    figures = {"added_ms": median(added), "added_p90_ms": quantiles(added, n=10)[-1], "server_cpu_ms": cpu_ms}
    report(f"{api}, outputs of {output_chars}", kb=len(body) / 1000, **figures, outputs=outcomes)


def seconds_to_start():
    """Return the time from the command to the first 200 of /health."""
    started = time.perf_counter()
    with served(*sys.argv[1:]):
        return time.perf_counter() - started


def main():
    report("start", seconds=median(seconds_to_start() for _ in range(STARTS)))
    with scripted_upstream() as upstream:
        upstream.override = lambda _: upstream.seen.clear() or JSONResponse({})
        with served("--upstream", upstream.url, *sys.argv[1:]) as (url, server):
            report("idle", processes=1 + len(server.children(recursive=True)), resident_mb=resident_mb(server))
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                for api, output_chars in [("anthropic", 5000), ("responses", 5000), ("chat", 5000), ("anthropic", 400)]:
                    measure(http, url, server, upstream, api, output_chars)
            report("end", private_mb=private_mb(server), resident_mb=resident_mb(server))


if __name__ == "__main__":
    main()
