"""The server on vLLM with SmolLM2 and the head that version 0.1 shipped, here made to read generation's prefill."""

import inspect
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np
import openai
import pytest

from benchmarks.agreement import agreement, features, torch_features
from benchmarks.replay import BASH
from examples import record, step
from gateways import Agent, serving
from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.gateway import Gateway
from raypruner.pruning.pruner import Pruner
from raypruner.support.settings import changed
from services import REPOSITORY, wait_for
from upstream import hosting
from vllm_probe import ARGS, probe

LINES = 40
SOURCE = [line for line in inspect.getsource(tarfile).splitlines(keepends=True) if line.strip()]
HELLO = {"model": "any", "messages": [{"role": "user", "content": "Name three colours."}], "max_tokens": 6}


def source(number):
    """All have as many lines, so a reading that went to the wrong agent would fit."""
    return "".join(SOURCE[400 + 60 * number :][:LINES])


@pytest.fixture(scope="module")
def saved():
    released = SavedHead.load(REPOSITORY / "tests/heads/released/head")
    return replace(released, context=replace(released.context, mode="history", max_tokens=4096))


@pytest.fixture(scope="module")
def server(saved, tmp_path_factory):
    saved.save(folder := tmp_path_factory.mktemp("head"))
    settings = {"backbone": {"engine": "vllm", "vllm_args": ARGS}, "sharding": {"pass_tokens": 300}, "budget": 0.5}
    with serving(folder, folder / "store.db", **settings, guards={"min_cut": 0, "min_code_cut": 0}) as server:
        server.http.timeout = 600
        probe(server.scorer.engine, "record_passes")
        yield server
    server.scorer.engine.close()


@pytest.fixture
def seen(server, monkeypatch):
    """For each request that the model gets: its messages, and the readings from its prefill."""
    host, found = server.worker._heads[server.launch.head.id].chat, []
    answer = host.answer

    async def recording(body, outputs, caller):
        events = answer(body, outputs, caller)
        found.append((body["messages"], readings := await anext(events)))
        yield readings
        async for event in events:
            yield event

    monkeypatch.setattr(host, "answer", recording)
    return found


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0, timeout=600)


@pytest.fixture
def twin(server, tmp_path):
    """A second gateway for the same worker. Its store is its own, so it knows of no earlier decision."""
    settings = changed(server.launch.settings, {"store.url": str(tmp_path / "store.db")}, "")
    gateway = Gateway(replace(server.launch, settings=settings), lambda _: server.worker)
    with hosting(build_api(gateway), lifespan="on") as url, httpx.Client(base_url=url, timeout=600) as http:
        yield replace(server, url=url, gateway=gateway, http=http)


def two_turns(server, number, key):
    agent = Agent(task=f"Fix bug {number} in the tar reader.", key=key, max_tokens=4, ignore_eos=True)
    agent.add(source(number), "cat tarfile.py").send(server)
    return agent.add("done\n").send(server)


def test_eight_agents_at_once_get_the_decisions_that_each_gets_alone(server, twin, seen):
    engine = server.scorer.engine
    apart = engine.forwarded_tokens
    outcomes = [two_turns(server, number, f"alone-{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        outcomes += threads.map(lambda number: two_turns(twin, number, f"together-{number}"), range(8))
    assert all("pruned=1" in outcome for outcome in outcomes)
    assert engine.forwarded_tokens == apart  # no output had a pass of its own
    assert max(map(len, probe(engine, "recorded_passes"))) > 2

    def of_agent(number):
        """Its readings, and the texts that the model got a turn later; both alone and together."""
        own = [(messages, readings) for messages, readings in seen if f"bug {number} " in messages[0]["content"]]
        return [one[2] for _, one in own if one], [one[2]["content"] for one, _ in own if len(one) > 3]

    readings, texts = zip(*map(of_agent, range(8)), strict=True)
    flipped, largest = 0, 0.0
    for number, (alone, together) in enumerate(readings):
        distances = [np.abs(together - other).astype(float).mean() for other, _ in readings]
        assert 10 * distances.pop(number) < min(distances)
        one_step = step(source(number), f"Fix bug {number} in the tar reader.", command="cat tarfile.py")
        first, second = (np.array(server.scorer.score(one_step, reading)) for reading in (alone, together))
        moved = (first > (threshold := np.median(first))) != (second > threshold)
        flipped, largest = flipped + moved.sum(), max(largest, np.abs(first - second).max())
    same_texts = sum(alone == together for alone, together in texts)
    print(f"{flipped} of {8 * LINES} lines changed sides, scores by at most {largest:.2g}; {same_texts} equal texts")
    assert same_texts >= 6 and largest < 0.01  # so only a line this near to a threshold can change sides


def test_an_output_that_the_prefix_cache_already_holds_is_scored_apart(server, seen):
    agent = Agent(task="Read the file.", key="cached", max_tokens=1).add(source(9), "cat tarfile.py")
    agent.send(server, **{"x-raypruner": "off"})
    apart = server.scorer.engine.forwarded_tokens
    agent.send(server)
    assert seen[-1][1] == {} and server.scorer.engine.forwarded_tokens > apart
    assert "pruned=1" in agent.add("done\n").send(server)


def test_features_and_scores_are_those_of_the_torch_engine(server, saved):
    prompts = [server.scorer.prompts.build(step(source(number))) for number in (10, 11)]
    figures = agreement(features(server.scorer.engine, prompts), *torch_features(saved.backbone, prompts))
    print("agreement", figures)
    assert figures["vllm_to_torch"] < 1.5 * figures["torch_to_float32"]
    scores = server.http.post("/prune", json=record(source(12))).json()["line_scores"]
    np.testing.assert_allclose(scores, Pruner.load(saved).score([step(source(12))])[0], atol=0.01)
    assert np.std(scores) > 0.03


def test_a_stream_is_the_same_answer_and_callers_share_no_cache(client):
    long = {**HELLO, "messages": [{"role": "system", "content": source(13)}, *HELLO["messages"]], "temperature": 0}
    stranger = client.with_options(api_key="other")
    first, again, other = (one.chat.completions.create(**long) for one in (client, client, stranger))
    assert [one.usage.prompt_tokens_details.cached_tokens > 0 for one in (first, again, other)] == [False, True, False]
    chunks = client.chat.completions.create(**long, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == again.choices[0].message.content != ""


def test_sampling_is_vllms_own_but_its_other_fields_are_out_of_reach(client):
    def ask(**fields):
        return client.chat.completions.create(**HELLO | fields)

    texts = [ask(temperature=2, seed=seed, presence_penalty=1).choices[0].message.content for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    schema = {"type": "json_schema", "json_schema": {"name": "colour", "schema": {"enum": ["red", "blue"]}}}
    assert json.loads(ask(response_format=schema).choices[0].message.content) in ("red", "blue")
    sly = {"kv_transfer_params": {"prompt_token_ids": [1]}, "truncate_prompt_tokens": 1, "chat_template": "x"}
    assert ask(extra_body=sly).usage.prompt_tokens == ask().usage.prompt_tokens


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": 2}, "n: the hosted backbone does not support it"),
        ({"presence_penalty": 9}, "presence_penalty"),
        ({"presence_penalty": "high"}, "presence_penalty"),
        ({"logit_bias": {"99999999": 1}}, "logit_bias|vocab"),
        ({"tools": [BASH]}, "--tool-call-parser"),
        ({"messages": [{"role": "user", "content": " a" * 5000}]}, "maximum context length is 4096 tokens"),
    ],
)
def test_a_bad_request_is_refused_by_name(client, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.chat.completions.create(**HELLO | fields)


def test_a_caller_that_leaves_ends_its_generation(server, client):
    engine = server.scorer.engine
    endless = HELLO | {"max_tokens": 4000, "extra_body": {"ignore_eos": True}}
    with client.chat.completions.create(**endless, stream=True) as chunks:
        next(chunks)
        assert probe(engine, "running_requests") == 1
    wait_for(lambda: probe(engine, "running_requests") == probe(engine, "held_captures") == 0, 20)


def test_a_head_that_fails_does_not_cost_the_answer(server, monkeypatch):
    monkeypatch.setattr(server.scorer, "_name", "unknown")
    agent = Agent(task="Read it.", key="failing", max_tokens=1).add(source(14), "cat tarfile.py")
    agent.send(server)
    assert "error=1" in agent.add("done\n").send(server)


def test_the_server_says_when_vllm_has_ended(server):
    """It must come last."""
    assert server.http.get("/health").status_code == 200
    server.scorer.engine.submit(server.scorer.engine.llm.collective_rpc("crash"))
    wait_for(lambda: server.http.get("/health").status_code == 503, 30)
