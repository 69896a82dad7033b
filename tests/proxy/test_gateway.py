"""The server's own routes, its limits and who may call it. Without Ray."""

import json
import logging
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import services
from examples import listing, record, step
from gateways import SURE_TO_PRUNE, Agent, other_head, own_listing, serving
from raypruner.heads.scorer import Scorer
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.mlflow_totals import MlflowTotals
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.queue import BackboneQueue, Job
from raypruner.text.lines import split_lines
from raypruner.tracking.connection import TrackingSettings, connect
from services import wait_for
from upstream import ScriptedUpstream


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(head_folder, tmp_path_factory, upstream):
    limits = {"max_body_mb": 1, "max_queue": 2, "max_requests": 4, "backends": ["none", "truncation"]}
    baseline = {"truncation": {"head_chars": 100, "tail_chars": 100}}
    store = tmp_path_factory.mktemp("store") / "db"
    with serving(head_folder, store, upstream=upstream.url, baseline=baseline, **limits) as server:
        yield server


def post(server, body, **options):
    return server.http.post("/prune", content=json.dumps(body) if isinstance(body, dict) else body, **options)


def command(capsys, *arguments):
    """Its exit status, and all that it printed."""
    return services.call(*arguments), "".join(capsys.readouterr())


def test_a_request_of_the_references_clients(server):
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    request = record(
        history=[{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "a.py"}],
        tool_call=call,
        threshold=0.5,
        tools=[{"type": "function"}],
        pruner_backend="ours",
        context_focus_question="Why?",
        output_format="filtered_markers",
    )
    answer = post(server, request).json()
    assert (answer["original_lines"], answer["original_chars"]) == (40, len(listing()))
    assert answer["kept_line_count"] == len(answer["kept_lines"]) < 40
    assert answer["pruned_chars"] == len(answer["pruned_code"]) < len(listing())
    assert 0 < answer["pruned_tokens"] != answer["original_tokens"]
    assert answer["latency_ms"] > 0
    assert (answer["error_msg"], answer["skipped"]) == (None, None)


def test_the_next_turn_the_question_and_the_budget_are_used(server, monkeypatch):
    steps = []
    monkeypatch.setattr(server.scorer, "score", lambda step, reading: steps.append(step) or reading.tolist())
    fields = {"next_turn": [{"role": "assistant", "content": "I see."}], "context_focus_question": "Why?"}
    answer = post(server, record(budget=0.25, **fields)).json()
    assert (steps[0].reply.content, steps[0].focus) == ("I see.", "Why?")
    assert answer["pruned_chars"] <= 0.25 * answer["original_chars"]


def test_a_baseline_answers_if_it_is_enabled(server):
    kept = post(server, record(pruner_backend="truncation")).json()["kept_lines"]
    assert kept == [1, 2, 3, 38, 39, 40]
    assert post(server, record(pruner_backend="none")).json()["pruned_code"] == listing()


@pytest.mark.parametrize(
    ("body", "reason"), [(record(threshold=0), "threshold_zero"), (record(""), "short"), (record("ok\n"), "short")]
)
def test_a_pass_through_says_why(server, body, reason):
    answer = post(server, body).json()
    assert (answer["pruned_code"], answer["skipped"], answer["output_id"]) == (body["tool_response"], reason, None)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "not JSON"),
        (b"\xff", 422, "not JSON"),
        (b"[" * 100_000, 422, "nested more than 128"),
        (record(tools=json.loads("[" * 128 + "]" * 128)), 422, "nested more than 128"),
        ({"tool_call": {}}, 422, "tool_response"),
        (record(threshold=2), 422, "threshold"),
        (record(threshold=0.5, budget=0.5), 422, "only one of"),
        (record(recall=0.9, pruner_backend="none"), 422, "recall"),
        (record(pruner_backend="rag"), 422, "pruner_backend: not among those enabled here: ours, none, truncation"),
        (b" " * 2 * 2**20, 413, "over 1048576 bytes"),
        (iter([b" " * 2**20] * 2), 413, "over 1048576 bytes"),
    ],
    ids=range(11),
)
def test_a_bad_request_names_its_fault(server, body, status, message):
    response = post(server, body)
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_a_full_queue_answers_at_once_with_the_original(server, upstream, monkeypatch):
    release, real = threading.Event(), server.scorer.read
    monkeypatch.setattr(server.scorer, "read", lambda *arguments: release.wait(30) and real(*arguments))
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(post, server, record()) for _ in range(2)]
        wait_for(lambda: server.metric("queue") == 2)
        refused = post(server, record())
        assert post(server, record("short")).status_code == 200
        (run := Agent(task="Overloaded.")).add().send(server)
        release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert (refused.json()["pruned_code"], refused.json()["skipped"]) == (listing(), "overloaded")
    assert [one.result().json()["skipped"] for one in waiting] == [None, None]
    assert run.add("ok").send(server) == "overloaded=1, short=1"
    assert server.metric('outputs_total{outcome="overloaded"') == 2


def test_too_many_open_requests(server, upstream):
    upstream.reset(delay_s=0.5)
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(lambda _: Agent().post(server.http).status_code, range(6)))
    upstream.reset()
    assert sorted(statuses) == [200] * 4 + [503] * 2


def test_health_follows_the_model(server, monkeypatch):
    async def down():
        raise ConnectionError

    assert server.http.get("/health").json() == {"status": "ok"}
    monkeypatch.setattr(server.worker, "ready", down)
    assert server.http.get("/health").status_code == 503


def test_only_its_sender_gets_the_text_behind_a_marker(server):
    output, mine = listing(seed=1) + "caf\udce9 \r\n", {"authorization": "Bearer mine"}
    answer = post(server, record(output), headers=mine).json()
    path = f"/raypruner/outputs/{answer['output_id']}"

    def fetch(gap):
        return server.http.get(path, params={"lines": gap[1]}, headers={"x-api-key": "mine"}).json()["text"]

    assert (
        re.sub(r"\(filtered \d+ lines: (\d+-\d+)\)\n", fetch, answer["pruned_code"]) == output != answer["pruned_code"]
    )
    for stranger in ({}, {"authorization": "Bearer other"}):
        assert server.http.get(path, headers=stranger).status_code == 404
        assert answer["output_id"] not in server.http.get("/raypruner/outputs", headers=stranger).text
    for lines in ("0-1", "3-2", "1-42", "a"):
        assert server.http.get(path, params={"lines": lines}, headers=mine).status_code == 422


def test_fetch_and_savings_from_the_command_line(server, capsys, monkeypatch):
    monkeypatch.setenv("RAYPRUNER_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", key := "from-the-shell")
    run = Agent(task=key, key=key)
    for number, call_id in enumerate(("a/1", "twice", "twice", "last")):
        run.add(own_listing(number, 200), call_id=call_id).send(server)
    assert command(capsys, "fetch", "a/1", "3-4") == (0, "".join(split_lines(run.outputs[0])[2:4]))
    [line] = [line for line in command(capsys, "fetch")[1].splitlines() if "file1.py" in line]
    assert command(capsys, "fetch", line.split()[0]) == (0, run.outputs[1])
    assert "several outputs have this call id" in command(capsys, "fetch", "twice")[1]
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    assert command(capsys, "fetch", "a/1")[1].startswith("error: no such output")
    monkeypatch.setenv("MY_KEY", key)
    assert command(capsys, "fetch", "a/1", "--key-variable", "MY_KEY") == (0, run.outputs[0])
    assert re.search(r"prompt tokens +[\d,]+ -> +[\d,]+ +\d+\.\d% saved", command(capsys, "savings")[1])


def test_a_range_is_fetched_by_the_files_own_line_numbers(server):
    run = Agent(task="Own numbers.", key="own numbers").add(own_listing(0, 200), "sed -n '101,300p' a.py")
    assert run.send(server) == "pruned=1"

    def fetch(lines):
        return server.http.get("/raypruner/outputs/call_0", params={"lines": lines}, headers=run.headers).json()

    assert fetch("103-104")["text"] == "".join(split_lines(run.outputs[0])[2:4])
    assert fetch("3-4")["detail"] == "lines: expected a range within 101-300"


def test_totals_go_to_mlflow_only_if_it_is_asked_for(monkeypatch):
    imported = "import sys, raypruner.cli, raypruner.proxy.app.server; print(*sys.modules)"
    assert not {"mlflow", "ray", "torch"} & set(services.run(sys.executable, "-c", imported).split())
    assert ServeSettings().mlflow_every_s() == 0
    assert ServeSettings(mlflow_interval_s=5).mlflow_every_s() == 5
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:1")
    assert (ServeSettings().mlflow_every_s(), ServeSettings(mlflow_interval_s=0).mlflow_every_s()) == (300, 0)


def test_commands_name_what_is_wrong(server, upstream, capsys):
    port = server.url.rpartition(":")[2]
    for arguments, message in [
        (["serve", "--port", port], "--port: cannot listen"),
        (["serve", "--host", "0.0.0.0"], "--host: 0.0.0.0 can be reached from other machines"),
        (["serve", "--no-ray", "replicas=2"], "--no-ray: replicas"),
        (["serve", "--upstream", "api.example.com"], "upstream: expected a URL"),
        (["serve", "--upstream", "https://me:hunter2@example.com"], "upstream: give no password"),
        (["serve", "--recall", "0.9", "--budget", "0.5"], "give only one of"),
        (["savings", "--url", "localhost"], "--url: expected"),
        (["savings", "--url", upstream.url], f"--url: {upstream.url} answers 404"),
        (["swap-head", "/absent", "--url", server.url], "/absent is no folder"),
    ]:
        status, printed = command(capsys, *arguments)
        assert (status, printed.count("\n")) == (1, 1)
        assert printed.startswith(f"error: {message}")


@pytest.mark.parametrize(
    "headers",
    [{"origin": "https://example.com"}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}, {"host": "example.com"}],
)
def test_a_web_page_cannot_drive_a_server_without_a_key(server, upstream, headers):
    upstream.reset()
    for method, path in (
        ("POST", "/prune"),
        ("GET", "/raypruner/outputs"),
        ("PUT", "/raypruner/head"),
        ("GET", "/v1/x"),
    ):
        assert server.http.request(method, path, headers=headers).status_code == 403
    assert not upstream.seen


def test_without_a_key_other_machines_are_refused_whatever_the_address(server):
    for address, status in (("192.0.2.1", 403), ("::1", 200)):
        client = TestClient(build_api(server.gateway), "http://localhost", client=(address, 1))
        assert client.get("/metrics").status_code == status


def test_keys_are_needed_and_never_kept_or_passed_on(head_folder, upstream, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RAYPRUNER_API_KEY", "server-secret")
    monkeypatch.setenv("RAYPRUNER_ADMIN_KEY", "admin-secret")
    caplog.set_level(logging.DEBUG, "raypruner")
    ours, run = {"x-raypruner-key": "server-secret"}, Agent(key="model-secret")
    upstream.reset()
    with serving(head_folder, tmp_path / "db", upstream=upstream.url, **SURE_TO_PRUNE) as server:
        assert server.http.get("/health").status_code == 200
        for path in ("/metrics", "/raypruner/savings", "/raypruner/outputs", "/v1/models"):
            assert server.http.get(path, headers={"x-raypruner-key": "wrong"}).status_code == 401
        assert (post(server, record()).status_code, run.post(server.http).status_code) == (401, 401)
        assert not upstream.seen
        assert [run.add().send(server, **ours) for _ in range(2)][1] == "first_read=1, pruned=1"
        assert upstream.seen[0].headers["authorization"] == "Bearer model-secret"
        assert server.http.get("/raypruner/outputs/call_0", headers=ours).status_code == 404
        assert server.http.get("/raypruner/outputs/call_0", headers=ours | run.headers).status_code == 200
        Agent(key="server-secret").send(server)  # in front of a model that needs no key
        swap = {"json": {"head": str(head_folder)}, "url": "/raypruner/head"}
        assert server.http.put(**swap, headers=ours).status_code == 403
        assert server.http.put(**swap, headers={"x-raypruner-key": "admin-secret"}).status_code == 200
    assert "server-secret" not in str([seen.headers for seen in upstream.seen])
    kept = (
        b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        + f"{caplog.text}{vars(server.launch.access)}".encode()
    )
    assert b"-secret" not in kept


def test_a_swap_reaches_every_gateway_and_changes_no_decision(head_folder, upstream, tmp_path):
    run, second_head = Agent(), other_head(head_folder, tmp_path)
    with (
        serving(head_folder, tmp_path / "db", upstream=upstream.url, **SURE_TO_PRUNE) as first,
        serving(head_folder, tmp_path / "db", first.launch) as second,
    ):
        before = post(first, record()).json()["line_scores"]
        run.add().send(first)
        run.add().send(first)
        sent = upstream.seen[-1].outputs()[0]
        swapped = first.http.put("/raypruner/head", json={"head": str(second_head)}).json()
        wait_for(lambda: second.http.get("/raypruner/head").json() == swapped)
        assert run.add().send(second) == "first_read=1, pruned=2"  # the old head decides on what it has read
        assert run.add().send(first) == "first_read=1, pruned=3"
        assert upstream.seen[-1].outputs()[0] == sent
        after = post(second, record()).json()["line_scores"]
        assert np.corrcoef(before, after)[0, 1] < -0.5
        assert len({served.engine for served in second.worker._heads.values()}) == 1
    with serving(head_folder, tmp_path / "db", upstream=upstream.url, **SURE_TO_PRUNE) as restarted:
        assert run.add("ok").send(restarted) == "other_head=1, pruned=3, short=1"


def test_metrics_and_mlflow_hold_totals_and_no_text(server, tmp_path):
    run = Agent(task="A confidential task.", model="confidential")
    for _ in range(2):
        run.add("confidential\n" + listing(), "cat confidential").send(server)
    server.http.get("/v1/confidential")
    text = server.http.get("/metrics").text
    samples = {sample.name for family in text_string_to_metric_families(text) for sample in family.samples}
    names = "requests_total outputs_total prompt_tokens_total forwarded_tokens_total delay_seconds_bucket store_bytes"
    assert {f"raypruner_{name}" for name in names.split()} <= samples

    settings, totals = TrackingSettings(uri=f"sqlite:///{tmp_path}/mlflow.db"), server.gateway.read_totals()
    for _ in range(2):  # two gateways
        MlflowTotals(settings, server.gateway.store, "launch").log(totals, server.launch.head.describe())
    client = connect(settings.uri)
    [logged] = client.search_runs([client.get_experiment_by_name("raypruner").experiment_id])
    assert logged.data.metrics["outputs/chat/pruned"] == totals["outputs/chat/pruned"]
    assert logged.data.metrics["saved/prompt_tokens"] > 0
    assert "confidential" not in text + str(logged.to_dictionary())


class Recording(Scorer):
    def __init__(self):
        self.batches, self.release = [], threading.Event()

    def read(self, steps, should_stop):
        self.batches.append(outputs := [step.output for step in steps])
        assert self.release.wait(30)
        return [np.array([int(output)]) for output in outputs]


@pytest.mark.parametrize(
    ("batch_chars", "batches"),
    [(0, [["2"], ["4"], ["x"], ["5"], ["1"]]), (9, [["2", "4"], ["x", "5", "1"], ["x"], ["5"], ["1"]])],
)
def test_waiting_requests_go_first_and_a_bad_output_fails_alone(batch_chars, batches):
    scorer, queue = Recording(), BackboneQueue(batch_chars, lambda: None)

    def submit(output):
        return queue.submit(Job(scorer, step(output), time.monotonic() + 60, awaited=output in "24"))

    submit("0")
    wait_for(lambda: scorer.batches)
    results = {output: submit(output) for output in "123"}
    results.pop("3").cancel()
    results |= {output: submit(output) for output in "45x"}
    scorer.release.set()
    assert isinstance(results.pop("x").exception(30), ValueError)
    assert {output: str(result.result(30)[0]) for output, result in results.items()} == dict(
        zip("1245", "1245", strict=True)
    )
    assert scorer.batches[1:] == batches
