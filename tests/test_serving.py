"""`raypruner serve` over HTTP."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from examples import AWKWARD_OUTPUTS, listing, record, step
from raypruner.cluster.processes import free_port
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.saved_head import SavedHead
from services import hosts_in_use, is_running, run, started, wait_for, wait_until_healthy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(head_folder):
    port = free_port()
    with started(
        "raypruner", "serve", "--head", head_folder, "--port", port, "deadline_s=4", "max_body_mb=4"
    ) as process:
        wait_until_healthy(process, f"http://127.0.0.1:{port}")
        yield process, f"http://127.0.0.1:{port}"
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        wait_for(lambda: not any(map(is_running, children)), seconds=20)


def post(server, body):
    return httpx.post(f"{server[1]}/prune", content=body if isinstance(body, bytes) else json.dumps(body), timeout=60)


def test_health_and_loopback(server):
    assert httpx.get(f"{server[1]}/health").json() == {"status": "ok"}
    assert hosts_in_use(server[0]) == {"127.0.0.1"}


def test_concurrent_requests_get_the_offline_answers(server, head_folder):
    outputs = [listing(20) + text for text in AWKWARD_OUTPUTS.values()]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda output: post(server, record(output)).json(), outputs))
    pruner = Pruner.load(SavedHead.load(head_folder))
    for output, answer in zip(outputs, answers, strict=True):
        offline = pruner.prune(step(output))
        assert answer["line_scores"] == pytest.approx(offline.line_scores, abs=1e-4)
        assert (answer["pruned_code"], answer["kept_lines"]) == (offline.text, offline.kept_lines)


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


@pytest.mark.parametrize(
    ("body", "reason"), [(record(threshold=0), "threshold_zero"), (record(""), "short"), (record("ok\n"), "short")]
)
def test_a_pass_through_says_why(server, body, reason):
    answer = post(server, body).json()
    assert (answer["pruned_code"], answer["skipped"]) == (body["tool_response"], reason)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 422, "not JSON"),
        (b"[" * 100_000, 422, "not JSON"),
        ({"tool_call": {}}, 422, "tool_response"),
        (record(threshold=2), 422, "threshold"),
        (record(pruner_backend="other"), 422, "pruner_backend"),
        (b" " * 5 * 2**20, 413, "over 4194304 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_request_names_its_fault(server, body, status, message):
    response = post(server, body)
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_a_huge_log_passes_through_at_the_deadline_and_the_next_request_is_served(server):
    log = listing(100_000)
    late = post(server, record(log)).json()
    assert (late["skipped"], late["pruned_code"] == log) == ("deadline", True)
    assert wait_for(lambda: post(server, record()).json()["skipped"] is None, seconds=15)


def test_a_port_in_use_is_one_line(server):
    printed = run("raypruner", "serve", "--port", server[1].rpartition(":")[2], succeeds=False)
    assert printed.startswith("error: --port: cannot listen")
    assert len(printed.splitlines()) == 1
