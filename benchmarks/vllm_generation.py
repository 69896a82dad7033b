"""What pruning costs a server on vLLM that several agents use at once: python -m benchmarks.vllm_generation --help"""

import argparse
import asyncio
import json
import random
import tempfile
import time
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path

import httpx

from benchmarks.agreement import agreement, features, torch_features
from benchmarks.timing import report
from benchmarks.vllm_prefill import cpu_seconds
from benchmarks.workloads import read_jsonl
from raypruner.logs.step import Step
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.gateway import Gateway, Launch
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.workers.worker import Worker
from raypruner.support.settings import changed, parse_settings

# For each arm: the header x-raypruner, and settings. Under that guard the head reads and scores, and nothing is cut.
ARMS = {
    "whole": ("off", {}),
    "reading": ("auto", {"guards.min_cut": 0.999, "guards.min_code_cut": 0.999, "repeats": False}),
    "pruning": ("auto", {}),
}
_TEMPLATE_TOKENS = 24


def within(messages, count, tokens):
    """Return the start of a run that fits into so many tokens, up to its last assistant message."""
    end = 0
    for index, message in enumerate(messages):
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        size = count(message["content"] or "") + count(json.dumps(calls))
        tokens -= size + _TEMPLATE_TOKENS
        if tokens < 0:
            break
        end = index + 1 if message["role"] == "assistant" else end
    return messages[:end]


async def play(http, messages, count, headers, totals):
    """The model writes as many tokens as the logged thought has. Its text goes back, with the logged call."""
    history = []
    for message in messages:
        if message["role"] == "assistant":
            length = max(1, count(message["content"] or ""))
            body = {"messages": history, "max_tokens": length, "ignore_eos": True, "temperature": 0}
            # No end of the turn is written, which would come back as other tokens.
            response = await http.post("/v1/chat/completions", json=body | {"min_tokens": length}, headers=headers)
            usage = response.raise_for_status().json()["usage"]
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            totals.update(turns=1, reply_tokens=usage["completion_tokens"], prompt_tokens=usage["prompt_tokens"])
            totals.update(prefilled_tokens=usage["prompt_tokens"] - cached)
            message = {**message, "content": response.json()["choices"][0]["message"]["content"]}
        history.append(message)


async def measure(arm, launch, worker, runs, count):
    switch, changes = ARMS[arm]
    key = uuid.uuid4().hex
    settings = changed(launch.settings, {**changes, "store.url": launch.settings.store.url + key}, "")
    gateway = Gateway(replace(launch, settings=settings), lambda _: worker)
    totals, transport = Counter(), httpx.ASGITransport(build_api(gateway))
    headers = {"x-raypruner": switch, "authorization": f"Bearer {key}"}  # a key has a prefix cache of its own
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", timeout=None) as http:
        started, cpu = time.perf_counter(), cpu_seconds()
        await asyncio.gather(*(play(http, messages, count, headers, totals) for messages in runs))
        seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu
    counted = {name: n for name, n in gateway.totals.read().items() if name.startswith(("outputs", "forwarded"))}
    return {**totals, **counted, "seconds": seconds, "cpu_s": cpu, "tokens_per_s": totals["reply_tokens"] / seconds}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", help="whole runs as JSON Lines with `messages`")
    parser.add_argument("head", help="it is made to read the prefill, whatever context it was trained with")
    parser.add_argument("--agents", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=6000, help="each run is played until it is this long")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--vllm-args", default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        backbone, store = {"engine": "vllm", "vllm_args": options.vllm_args}, {"url": f"{scratch}/store.db"}
        settings = parse_settings(ServeSettings, {"head": options.head, "backbone": backbone, "store": store})
        head = NamedHead.load(settings)
        head = replace(head, saved=replace(head.saved, context=replace(head.saved.context, mode="history")))
        launch, worker = Launch(settings, head), Worker(head, settings)
        scorer = worker._heads[head.id].pruner.scorer
        count = scorer.count_tokens
        runs = [within(run["messages"], count, options.tokens) for run in read_jsonl([options.runs])]
        runs = random.Random(options.seed).sample([run for run in runs if len(run) > 6], options.agents)
        await measure(
            "whole", launch, worker, [[{"role": role, "content": "Hi."} for role in ("user", "assistant")]], count
        )
        for arm in options.arms:
            report(arm, **await measure(arm, launch, worker, runs, count))
        # The tests run vLLM without compiling, so this shows that a compiled model gives the same states.
        text = Path(__file__).read_text()[:1000]
        prompts = [scorer.prompts.build(Step.from_dict({"tool_call": {"name": "cat"}, "tool_response": text}))]
        report("states", **agreement(features(scorer.engine, prompts), *torch_features(head.saved.backbone, prompts)))


if __name__ == "__main__":
    asyncio.run(main())
