"""The command `raypruner serve`. The same tests run against one process and against Ray Serve."""

import asyncio
import contextlib
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import numpy as np
import psutil
import pytest
from starlette.responses import JSONResponse, StreamingResponse

from examples import AWKWARD_OUTPUTS, listing, record, step
from gateways import PATHS, Agent, metric, other_head, own_listing
from raypruner.client import Client
from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.pruner import Pruner
from raypruner.support.processes import free_port
from services import actors, hosts_in_use, is_running, run, started, wait_for
from upstream import ScriptedUpstream

HOSTS = ["one process", pytest.param("ray", marks=pytest.mark.slow)]


@dataclass
class Served:
    process: psutil.Process
    url: str
    http: httpx.Client
    upstream: ScriptedUpstream
    on_ray: bool

    def prune(self, body):
        return self.http.post("/prune", content=json.dumps(body)).json()

    def metric(self, name):
        return metric(self.http, name)


def statuses_until_healthy(process, http):
    statuses = set()

    def healthy():
        assert process.poll() is None, "the server ended"
        with contextlib.suppress(httpx.TransportError):
            statuses.add(http.get("/health").status_code)
        return 200 in statuses

    wait_for(healthy)
    return statuses


@pytest.fixture(scope="module", params=HOSTS)
def server(request, head_folder, tmp_path_factory):
    on_ray = request.param == "ray"
    url = f"http://127.0.0.1:{(port := free_port())}"
    settings = [
        "deadline_s=12",
        "max_body_mb=4",
        f"replicas={1 + on_ray}",
        f"store.url={tmp_path_factory.mktemp('store')}/db",
    ]
    with ScriptedUpstream() as upstream, httpx.Client(base_url=url, timeout=60) as http:
        settings += ["guards.min_chars=500", "timing=next_turn", "max_wait_s=30"]
        settings += ["guards.max_lines=200000", "guards.max_chars=4000000"]
        options = ["--head", head_folder, "--port", port, "--upstream", upstream.url]
        with started("raypruner", "serve", *options, *settings) as process:
            assert statuses_until_healthy(process, http) <= {200, 503}
            yield Served(process, url, http, upstream, on_ray)
            children = process.children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            wait_for(lambda: not any(map(is_running, children)), seconds=20)


def test_concurrent_requests_get_the_offline_answers(server, head_folder):
    requests = [{"output": listing(20) + text, "task": name} for name, text in AWKWARD_OUTPUTS.items()]
    wait_for(lambda: not any(server.prune(record(**request))["skipped"] for request in requests))  # both are up
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda request: server.prune(record(**request)), requests))
    pruner = Pruner.load(SavedHead.load(head_folder))
    for request, answer in zip(requests, answers, strict=True):
        assert answer["line_scores"] == pytest.approx(pruner.score([step(**request)])[0], abs=1e-3)
        offline = pruner.decide(step(**request), np.array(answer["line_scores"]))
        assert (answer["pruned_code"], answer["kept_lines"]) == (offline.text, offline.kept_lines)


def test_every_output_of_parallel_calls_is_scored(server):
    for number in range(6):
        run = Agent(task=f"Parallel {number}.").add_together([own_listing(seed, 20) for seed in range(6)])
        outcomes = run.send(server, settle=False, **{"x-raypruner": "arrival"})
        assert {one.partition("=")[0] for one in outcomes.split(", ")} <= {"pruned", "kept"}


def test_ray_is_started_only_when_it_is_needed(server):
    assert bool(server.process.children()) == server.on_ray


def test_health_and_loopback(server):
    """This also fails if Ray's replicas go back to opening a gRPC port on every interface."""
    assert server.http.get("/health").json() == {"status": "ok"}
    assert hosts_in_use(server.process) == {"127.0.0.1"}
    assert server.http.get("/metrics", headers={"origin": "https://example.com"}).status_code == 403


def test_a_run_comes_back_to_the_replica_that_holds_its_prefix(server):
    for number in range(8):  # by chance, 1 in 256 would pass
        history, task = [{"role": "assistant", "content": listing(25, seed=number)}], f"Task {number}."
        before = server.metric("forwarded_tokens")
        first = server.prune(record(listing(20), task, history))
        cold = server.metric("forwarded_tokens") - before
        server.prune(record(listing(20, seed=1), task, history))
        assert server.metric("forwarded_tokens") - before - cold < first["original_tokens"] + 20 < cold - 100


@pytest.mark.parametrize("api", PATHS)
def test_the_proxy_prunes_in_the_background_and_streams(server, api):
    server.upstream.reset(["ls"] * 3)
    agent, scored = Agent(api, task=api, stream=True).add(own_listing(0, 100)), server.metric("backbone_seconds")
    assert agent.post(server.http).content == b"".join(server.upstream.seen[0].answer)
    wait_for(lambda: server.metric("backbone_seconds") > scored and not server.metric("queue"))
    server.http.get("/health")
    assert agent.add("ok").send(server, settle=False) == "pruned=1, short=1"


def test_headers_and_the_ends_of_streams_pass_through(server):
    closed = threading.Event()

    async def stream(fails):
        try:
            yield b"data: 1\n\n"
            await asyncio.sleep(0.1 if fails else 600)
            raise OSError
        finally:
            closed.set()

    server.upstream.override = lambda _: StreamingResponse(stream(False))
    with server.http.stream("POST", PATHS["chat"], json=Agent().body()) as response:
        assert next(response.iter_raw()) == b"data: 1\n\n"
    assert closed.wait(30)
    server.upstream.override = lambda _: StreamingResponse(stream(True))
    with pytest.raises(httpx.RemoteProtocolError):
        Agent().post(server.http)
    server.upstream.override = lambda _: JSONResponse({}, 429, {"x-request-id": "req_1"})
    response = server.http.get("/v1/files/a%2Fb?c=%20")
    assert (response.status_code, server.upstream.seen[-1].url) == (429, "/v1/files/a%2Fb?c=%20")
    assert response.headers.get_list("x-request-id") == ["req_1"]
    server.upstream.reset()
    assert server.http.get("/v1/unknown").status_code == 404


def test_the_model_is_stopped_when_an_agent_leaves_before_its_answer(server):
    asked, stopped = threading.Event(), threading.Event()

    async def thinking(scope, receive, send):
        asked.set()
        await receive()
        stopped.set()

    server.upstream.override = lambda _: thinking
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as agent:
        agent.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{}")
        assert asked.wait(30)
    assert stopped.wait(30)
    server.upstream.reset()


def test_a_websocket_is_turned_to_http(server):
    headers = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    response = server.http.get("/v1/responses", headers={**headers, "sec-websocket-key": "A" * 22 + "=="})
    assert response.status_code == 426


def test_a_body_over_the_limit(server):
    assert server.http.post("/prune", content=b" " * 5 * 2**20).status_code == 413
    for path in ("/v1/files", PATHS["chat"]):
        server.http.post(path, content=(body := b" " * 5 * 2**20))
        assert server.upstream.seen[-1].content == body


def test_a_huge_log_passes_through_at_the_deadline_and_the_next_request_is_served(server):
    log = listing(100_000)
    late = server.prune(record(log))
    assert (late["skipped"], late["pruned_code"] == log) == ("deadline", True)
    # Tokenizing cannot be interrupted, and takes long on busy cores at ten times the default limit of lines.
    assert wait_for(lambda: server.prune(record())["skipped"] is None, seconds=120)


def test_a_swapped_head_and_a_killed_replica_cost_no_request(server, head_folder, tmp_path):
    second = other_head(head_folder, tmp_path)
    expected = {
        Pruner.load(SavedHead.load(head), GuardConfig(min_chars=500)).prune(step()).text: head
        for head in (head_folder, second)
    }
    request, done, answers = record(), threading.Event(), []

    def keep_asking():
        with Client(server.url) as client:
            while not done.wait(0.05):
                answers.append(
                    client.prune(listing(), request["tool_call"], request["history"], thought=request["thought"])
                )

    (asking := threading.Thread(target=keep_asking)).start()
    try:
        wait_for(lambda: answers)
        assert str(second) in run("raypruner", "swap-head", second, "--url", server.url)
        wait_for(lambda: expected[answers[-1].text] == second)
        assert not any(answer.skipped for answer in answers)
        if server.on_ray:
            [victim, _] = actors(server.process, "ServeReplica:raypruner:Worker")
            victim.kill()
        for number in range(8):
            assert Agent(task=str(number)).add().post(server.http).status_code == 200
        wait_for(lambda: not any(server.prune(record(task=str(number)))["skipped"] for number in range(8)))
    finally:
        done.set()
        asking.join()
    assert all(answer.text == listing() if answer.skipped else answer.text in expected for answer in answers)
    assert expected[server.prune(request)["pruned_code"]] == second
