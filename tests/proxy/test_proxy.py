"""What an upstream and an agent see of the proxy. The faults that users of other proxies report are ruled out here."""

import asyncio
import copy
import gzip
import itertools
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import JSONResponse, Response, StreamingResponse

import examples
from examples import AWKWARD_OUTPUTS
from gateways import MARK, PATHS, Agent, serving
from raypruner.apis.conversation import Conversation
from raypruner.logs.step import Call, Message, Step
from raypruner.pruning.originals import Originals
from raypruner.text.lines import split_lines
from upstream import ScriptedUpstream

_RUNS = itertools.count()
APIS = pytest.mark.parametrize("api", PATHS)
MARKER = re.compile(r"\(filtered (\d+) lines: (\d+)-(\d+)(?: of this output)?\)\n?")
NOTE = re.compile(r"\[Lines were left out above\. .*\]\n\Z|\n\[Lines were left out above\. .*\]\Z")
AUTO, OUTCOMES = {"x-raypruner": "auto"}, "x-raypruner-outputs"
NEXT_TURN = {"timing": "next_turn", "guards": {"min_chars": 500}}


@pytest.fixture(scope="module")
def shared(head_folder, tmp_path_factory):
    with ScriptedUpstream() as upstream:
        store = tmp_path_factory.mktemp("store") / "store.db"
        # At a threshold, the random head would now and then keep everything.
        with serving(
            head_folder, store, upstream=upstream.url, deadline_s=120, max_wait_s=120, budget=0.7, **NEXT_TURN
        ) as server:
            yield server, upstream


@pytest.fixture
def server(shared):
    return shared[0]


@pytest.fixture
def upstream(shared):
    shared[1].reset()
    return shared[1]


def listing(count=40, seed=0):
    """No two listings share a line, so none is taken for a repeat or a re-read of another."""
    return examples.listing(count, seed).replace("\n", f" # {next(_RUNS)}\n")


class _Agent(Agent):
    def add(self, output=None, command=None, call_id=None):
        return super().add(listing(seed=len(self.outputs)) if output is None else output, command, call_id)


def agent(api="chat", **fields):
    return _Agent(api, f"Fix bug {next(_RUNS)}.", **fields)


def restore(pruned, original):
    """Fills each marker's gap from the original."""
    lines = split_lines(original)
    return MARKER.sub(lambda gap: "".join(lines[int(gap[2]) - 1 : int(gap[3])]), NOTE.sub("", pruned))


@APIS
def test_an_output_is_read_whole_once_and_then_has_the_same_bytes_for_good(server, upstream, api):
    run = agent(api)
    outcomes = [run.add().send(server) for _ in range(5)]
    assert outcomes[:3] == ["first_read=1", "first_read=1, pruned=1", "first_read=1, pruned=2"]
    for number, original in enumerate(run.outputs[:4]):
        first, second, *later = (seen.outputs()[number] for seen in upstream.seen[number:])
        assert first == original
        assert len(second) < len(original)
        assert restore(second, original) == original
        assert set(later) <= {second}


def test_the_head_gets_the_pruned_history_and_then_the_reply(server, upstream, monkeypatch):
    read, scored = [], []
    quick = server.gateway.heads.pruner().scorer
    monkeypatch.setattr(server.scorer, "read", lambda *a, real=server.scorer.read: read.extend(a[0]) or real(*a))
    monkeypatch.setattr(quick, "score", lambda *a, real=quick.score: scored.append(a[0]) or real(*a))
    run = agent()
    run.add().send(server)
    run.add().send(server)
    assert [step.output for step in read] == run.outputs
    assert read[1].history[-1].content == upstream.seen[1].outputs()[0] != run.outputs[0]
    assert [step.reply for step in scored] == [Message("assistant", "", (Call("bash", {"command": "cat file1.py"}),))]


def test_a_retry_is_not_a_second_appearance(server, upstream):
    run = agent().add()
    assert [run.send(server), run.send(server)] == ["first_read=1"] * 2
    assert upstream.seen[1].content == json.dumps(run.body()).encode()


def test_no_request_waits_for_the_backbone_and_a_late_output_stays_whole(server, upstream, monkeypatch):
    release, real = threading.Event(), server.scorer.read
    monkeypatch.setattr(server.scorer, "read", lambda *arguments: release.wait(30) and real(*arguments))
    run, late = agent(), server.metric('outputs_total{outcome="late"')
    run.add().send(server, settle=False)
    assert run.add("ok").send(server, settle=False) == "late=1, short=1"
    release.set()
    server.settle()
    assert run.add("ok").send(server) == "late=1, short=2"
    assert {seen.outputs()[0] for seen in upstream.seen} == {run.outputs[0]}
    assert server.metric('outputs_total{outcome="late"') == late + 1


def test_work_on_a_late_output_stops(server, upstream, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def endless(steps, should_stop):
        started.set()
        while not should_stop():
            time.sleep(0.002)
        stopped.set()
        raise TimeoutError

    monkeypatch.setattr(server.scorer, "read", endless)
    monkeypatch.setattr(server.gateway.workers, "_deadline_s", 600)
    run = agent()
    run.add().send(server, settle=False)
    assert started.wait(30)
    run.add("ok").send(server)
    assert stopped.wait(30)


@pytest.mark.parametrize(("failure", "reason"), [(RuntimeError, "error"), (TimeoutError, "deadline")])
def test_when_the_pruner_fails_the_model_gets_the_original(server, upstream, monkeypatch, failure, reason):
    def fail(*_):
        raise failure

    run = agent()
    with monkeypatch.context() as patch:
        patch.setattr(server.scorer, "read", fail)
        run.add().send(server)
    assert run.add().send(server) == ", ".join(sorted([f"{reason}=1", "first_read=1"]))
    assert "pruned=1" in run.add().send(server)
    assert upstream.seen[-1].outputs()[0] == run.outputs[0]
    assert server.metric(f'outputs_total{{outcome="{reason}",route="chat"') >= 1


def test_a_run_that_began_elsewhere_keeps_its_history(server, upstream):
    run = agent().add().add().add()
    assert run.send(server) == "first_read=1, unseen=2"
    assert run.add().send(server) == "first_read=1, pruned=1, unseen=2"


@APIS
def test_pruning_on_arrival(server, upstream, api):
    run = agent(api)
    assert [run.add().send(server, **{"x-raypruner": "arrival"}) for _ in range(2)] == ["pruned=1", "pruned=2"]
    assert upstream.seen[0].outputs()[0] == upstream.seen[1].outputs()[0] != run.outputs[0]


def test_a_header_turns_it_off_for_one_request(server, upstream):
    run = agent()
    run.add().send(server)
    run.add().send(server)
    assert run.send(server, **{"x-raypruner": "off"}) == "off"
    assert upstream.seen[-1].content == json.dumps(run.body()).encode()
    assert "x-raypruner" not in upstream.seen[-1].headers
    run.send(server)
    assert upstream.seen[-1].content == upstream.seen[1].content
    assert run.post(server.http, **{"x-raypruner": "of"}).status_code == 422


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_repeating_a_call_after_its_output_was_pruned_returns_it_whole(server, upstream, call_id):
    run, text = agent(), listing()
    for command in ("cat a.py", "ls", "cat a.py", "pwd", "date"):
        outcomes = run.add(text if "cat" in command else "ok", command, call_id).send(server)
    assert outcomes == "pruned=1, reread=1, short=3"
    assert upstream.seen[-1].outputs()[0] != text == upstream.seen[-1].outputs()[2]


@pytest.mark.parametrize(
    ("output", "command", "reason"),
    [
        ("ok\n" * 100, "ls", "short"),
        (None, "cat AGENTS.md", "exempt_path"),
        (json.dumps([*range(900)]), "jq", "one_line"),
    ],
    ids=range(3),
)
def test_what_the_guards_exempt_passes_untouched(server, upstream, output, command, reason):
    run = agent()
    run.add(output, command).send(server)
    assert run.add("").send(server).count(f"{reason}=") == 1
    assert upstream.seen[-1].content == json.dumps(run.body()).encode()


def test_awkward_text_survives_the_trip(server, upstream):
    run = agent()
    for text in [*AWKWARD_OUTPUTS.values(), ""]:
        run.add(listing(30) + text).send(server)
    sent = upstream.seen[-1].outputs()
    assert [restore(*pair) for pair in zip(sent, run.outputs, strict=True)] == run.outputs
    assert all(MARKER.search(text) for text in sent[:-1])


def test_only_the_text_of_tool_results_changes(server, upstream):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBOR"}}
    run = agent("anthropic", system=listing(), future={"big": 2**70, "small": 1e-7, "none": None})
    run.add([{"type": "text", "text": listing(), "future": 1}, image, {"type": "text", "text": listing(seed=3)}])
    run.items[1]["content"].insert(0, {"type": "thinking", "thinking": listing(), "signature": "c2lnbg=="})
    run.items[2]["content"][0]["is_error"] = False
    run.items[2]["content"].append({"type": "text", "text": listing(seed=4)})
    run.send(server)
    assert run.add("ok").send(server) == "pruned=2, short=1"
    expected, sent = copy.deepcopy(run.body()), upstream.seen[-1].body
    for number in (0, 2):
        block = expected["messages"][2]["content"][0]["content"][number]
        original, block["text"] = block["text"], sent["messages"][2]["content"][0]["content"][number]["text"]
        assert original == restore(block["text"], original) != block["text"]
    assert json.dumps(sent) == json.dumps(expected)


@pytest.mark.parametrize(
    ("kind", "call"),
    [("custom_tool_call", {"name": "sh", "input": "ls"}), ("local_shell_call", {"action": {"command": ["ls"]}})],
)
def test_the_other_outputs_of_codex(server, upstream, kind, call):
    run = agent("responses")
    run.items += [
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAA"},
        {"type": kind, "call_id": "c", **call},
    ]
    run.items.append({"type": f"{kind}_output", "call_id": "c", "output": listing()})
    run.send(server)
    assert run.add("ok").send(server) == "pruned=1, short=1"
    assert upstream.seen[-1].body["input"][:3] == run.items[:3]


@pytest.mark.parametrize(
    ("answer", "outcomes"), [("<returncode>0</returncode>\n", "pruned=1"), ("No, read this:\n", "none")]
)
def test_an_output_in_a_user_message_is_pruned_but_never_what_a_person_wrote(server, upstream, answer, outcomes):
    run = agent()
    run.items += [{"role": "assistant", "content": "<execute_bash>ls</execute_bash>"}]
    run.items += [{"role": "user", "content": answer + listing()}]
    run.send(server)
    run.items += [{"role": "assistant", "content": "I see."}, {"role": "user", "content": "Go on."}]
    assert run.send(server) == outcomes


@APIS
@pytest.mark.parametrize("stream", [False, True])
def test_answers_come_back_byte_for_byte(server, upstream, api, stream):
    upstream.script = ["ls"] * 2
    response = agent(api, stream=stream).add().post(server.http)
    assert response.content == b"".join(upstream.seen[0].answer)


def test_a_stream_is_passed_on_as_it_comes_and_closed_when_the_agent_leaves(server, upstream):
    closed = threading.Event()

    async def endless():
        try:
            yield b": a comment\r\n\r\n"
            await asyncio.sleep(600)
        finally:
            closed.set()

    upstream.override = lambda _: StreamingResponse(endless())
    with server.http.stream("POST", PATHS["chat"], json=agent().body()) as response:
        assert next(response.iter_raw()) == b": a comment\r\n\r\n"
    assert closed.wait(30)


def test_a_stream_that_breaks_off_does_not_end_as_if_whole(server, upstream):
    async def broken():
        yield b"data: {}\n\n"
        raise OSError

    upstream.override = lambda _: StreamingResponse(broken())
    with pytest.raises(httpx.RemoteProtocolError):
        agent().post(server.http)


@pytest.mark.parametrize("status", [302, 400, 401, 429, 529])
def test_errors_pass_with_their_headers(server, upstream, status):
    run = agent()
    run.add().send(server)
    headers = {"retry-after": "7", "location": "/v1/elsewhere", "content-encoding": "gzip", "set-cookie": "id=1"}
    upstream.override = lambda _: Response(gzip.compress(b'{"error": "no"}'), status, headers)
    response = run.add().post(server.http)
    assert (response.status_code, response.json()) == (status, {"error": "no"})
    assert headers.items() <= dict(response.headers).items()
    server.http.cookies.clear()
    run.post(server.http)
    server.http.cookies.clear()
    assert len(upstream.seen) == 3
    assert "cookie" not in upstream.seen[-1].headers


@pytest.mark.parametrize(
    ("method", "url", "content"),
    [
        ("GET", "/v1/models?limit=2&after=a%2Fb", b""),
        ("DELETE", "/v1/files/a%2Fb", b""),
        ("POST", "/v1/files", bytes(range(256))),
        ("POST", "/v1/messages/count_tokens?beta=true", b'{"messages": [] }'),
        ("POST", "/v1/chat/completions", b"{not json"),
        ("POST", "/v1/chat/completions", b'{"messages": [5, {"role": "tool", "content": {}}, {"role": []}]}'),
        ("POST", "/v1/responses", b'{"previous_response_id": "r", "input": [{"type": "function_call_output"}]}'),
    ],
    ids=range(7),
)
def test_everything_else_passes_through(server, upstream, method, url, content):
    upstream.override = lambda _: JSONResponse({"fine": True}, 201)
    headers = {"authorization": "Bearer a", "x-api-key": "b", "anthropic-beta": "c", "x-forwarded-host": "d"}
    assert server.http.request(method, url, content=content, headers=headers).status_code == 201
    [seen] = upstream.seen
    assert (seen.method, seen.url, seen.content) == (method, url, content)
    assert headers.items() <= seen.headers.items()
    assert seen.headers["host"] == upstream.url.removeprefix("http://")


def test_a_request_cannot_choose_the_upstream_or_leave_its_path(head_folder, tmp_path, upstream):
    with (
        ScriptedUpstream() as other,
        serving(head_folder, tmp_path / "s", upstream=f"{upstream.url}/team/v1/") as server,
    ):
        host = other.url.removeprefix("http://")
        for path in ("/v1/models", "/models", f"//{host}/x", f"/@{host}/x"):
            server.http.get(server.url + path, headers={"host": host})
        assert server.http.get("/v1/%2e%2e/%2e%2e/admin").status_code == 400
    assert [seen.url for seen in upstream.seen] == [
        *["/team/v1/models"] * 2,
        f"/team/v1//{host}/x",
        f"/team/v1/@{host}/x",
    ]
    assert not other.seen


def test_an_upstream_that_is_down_gives_a_retryable_error(head_folder, tmp_path):
    with ScriptedUpstream() as gone:
        pass
    with serving(head_folder, tmp_path / "s", upstream=gone.url) as server:
        response = agent().post(server.http)
    assert response.status_code == 502
    assert "no answer from 127.0.0.1" in response.json()["error"]["message"]


def test_replicas_that_decide_at_once_agree(server, upstream, head_folder):
    # The second one would keep more.
    settings = server.launch.settings.model_copy(update={"budget": 0.9})
    launch = type(server.launch)(settings, server.launch.head)
    with serving(head_folder, settings.store.url, launch) as second, ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            run = agent()
            run.add().send(server)
            upstream.reset()
            assert set(pool.map(run.add("ok").send, [server, second] * 2)) == {"pruned=1, short=1"}
            assert len({seen.content for seen in upstream.seen}) == 1


def test_a_renewed_token_changes_no_bytes_and_can_fetch(server, upstream):
    run = agent()
    run.add().send(server)
    run.add("ok").send(server)
    run.headers = {"authorization": "Bearer renewed"}
    run.send(server)
    assert upstream.seen[-1].content == upstream.seen[-2].content
    assert server.http.get("/raypruner/outputs/call_0", headers=run.headers).json()["text"] == run.outputs[0]


def mark_like_an_agent(run, style):
    """Its breakpoints for the request that it is about to send."""
    results = [item["content"][0] for item in run.items[2::2]] if run.api == "anthropic" else run.items[2::2]
    for result in results:
        result.pop("cache_control", None)
    if style == "automatic":
        run.fields |= MARK
    for result in results[-{"last": 1, "last three": 3}[style] :] if style and style.startswith("last") else ():
        result |= MARK


def cached_run(send, api, model, style, turns=14):
    run = agent(api, model=model)
    if api == "anthropic":
        run.fields["system"] = [{"type": "text", "text": "Be brief.", **MARK}]
    for number in range(turns):
        mark_like_an_agent(run.add("ok" if number == 5 else listing(80, seed=number)), style)
        assert send(run)


CACHES = [
    ("chat", "gpt-4.1", None),
    ("chat", "gpt-5.6", None),
    ("responses", "gpt-5.6-codex", None),
    ("chat", "anthropic/claude-test", "last"),
    ("anthropic", "claude-test", "last"),
    ("anthropic", "claude-test", "last three"),
    ("anthropic", "claude-test", "automatic"),
]


@pytest.mark.parametrize(("api", "model", "style"), CACHES)
def test_the_prompt_cache_hits_on_all_but_the_last_turns(server, upstream, api, model, style):
    cached_run(lambda run: run.send(server), api, model, style, turns=8)
    usages = [seen.usage for seen in upstream.seen]
    # All that was sent two requests ago is cached by now, but for the output that ended it.
    for before, now, seen in zip(usages, usages[2:], upstream.seen, strict=False):
        assert now.read >= before.total - len(json.dumps(seen.outputs()[-1])) // 4 - 25
    assert usages[-1].read > usages[4].read > usages[2].read > 0


@pytest.mark.parametrize(("api", "model", "style"), [CACHES[2], CACHES[4]])
def test_without_the_breakpoints_it_would_not(head_folder, tmp_path, upstream, api, model, style):
    with serving(
        head_folder, tmp_path / "s", upstream=upstream.url, breakpoints=False, budget=0.7, **NEXT_TURN
    ) as server:
        cached_run(lambda run: run.send(server), api, model, style, turns=4)
    assert max(seen.usage.read for seen in upstream.seen) < 20


def test_a_moved_breakpoint_skips_thinking_and_keeps_the_order_of_lifetimes(server, upstream):
    run = agent("anthropic", **MARK).add()
    run.items[1]["content"] += [{"type": "text", "text": ""}, {"type": "thinking", "thinking": "", "signature": "s"}]
    run.items[2]["content"][0]["cache_control"] = hour = {"type": "ephemeral", "ttl": "1h"}
    run.send(server)
    assert upstream.seen[0].body["messages"][1]["content"][0]["cache_control"] == hour
    assert upstream.seen[0].content.count(b"cache_control") == 1


def test_marks_that_an_upstream_refuses_are_left_out(server, upstream):
    refusal = JSONResponse({"error": {"message": "Unknown parameter: 'input[2].prompt_cache_breakpoint'."}}, 400)
    upstream.override = lambda seen: refusal if b"prompt_cache_breakpoint" in seen.content else None
    run = agent("responses", model="gpt-5.6-behind-a-gateway")
    assert [run.add().send(server) for _ in range(3)][-1] == "first_read=1, pruned=2"
    assert len(upstream.seen) == 4


_JSON = st.recursive(
    st.none()
    | st.integers()
    | st.sampled_from(["user", "assistant", "tool", "tool_use", "tool_result", "text", "a\nb"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["role", "type", "content", "text", "tool_calls", "output"]), inner)
    ),
    max_leaves=20,
)


@given(before=_JSON, result=_JSON, text=st.text())
def test_writing_an_output_changes_that_output_alone(before, result, text):
    body = Agent().add(result or "").add('{\n  "returncode": 0,\n  "output": "a\\n\\"b\\u003c"\n}').body()
    body["messages"].insert(0, before)
    *others, last = Conversation(body).outputs
    assert last.step == Step(last.step.history, "", Call("bash", {"command": "cat file1.py"}), 'a\n"b<')
    last.text.write(text)
    assert json.loads(body["messages"][-1]["content"]) == {"returncode": 0, "output": text}
    assert [output.key for output in Conversation(body).outputs[:-1]] == [output.key for output in others]


def test_a_huge_log_passes_at_once_and_blocks_nothing(server, upstream):
    run = agent().add(listing(60_000))
    assert run.send(server) == "too_large=1"
    assert run.add().send(server, **AUTO) == "pruned=1, too_large=1"
    assert upstream.seen[-1].outputs()[0] == run.outputs[0]


@pytest.mark.parametrize(("model", "later"), [("claude-opus-5-5", "late"), ("claude-opus-4-8", "pruned")])
def test_the_wait_for_scores_is_bounded(head_folder, tmp_path, upstream, monkeypatch, model, later):
    with serving(head_folder, tmp_path / "s", upstream=upstream.url, max_wait_s=0.05, budget=0.5) as server:
        release, real = threading.Event(), server.scorer.read
        monkeypatch.setattr(server.scorer, "read", lambda *arguments: release.wait(30) and real(*arguments))
        run = agent("anthropic", model=model).add(listing(120))
        run.send(server, settle=False)
        assert upstream.seen[0].outputs() == run.outputs
        release.set()
        server.settle()
        assert run.add("ok").send(server) == f"{later}=1, short=1"


def test_where_history_is_append_only_the_header_only_stops_new_pruning(server, upstream):
    run = agent("anthropic", model="claude-opus-5-5")
    run.add().send(server, **AUTO)
    assert run.add().send(server, **{"x-raypruner": "off"}) == "off=1, pruned=1"
    assert run.add("ok").send(server, **AUTO) == "off=1, pruned=1, short=1"
    assert upstream.seen[-1].outputs()[:2] == [upstream.seen[0].outputs()[0], run.outputs[1]]


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("anthropic", "/v1/messages/count_tokens"),
        ("anthropic", "/v1/projects/p/locations/l/publishers/anthropic/models/claude-opus-5-5:streamRawPredict"),
        ("anthropic", "/model/us.anthropic.claude-opus-5-5/invoke"),
        ("responses", "/v1/responses/compact"),
        ("responses", "/responses"),
    ],
)
@pytest.mark.parametrize("first", [False, True])
def test_every_route_that_carries_the_history_gets_the_same_bytes(server, upstream, api, path, first):
    upstream.override = lambda _: JSONResponse({})
    run = agent(api).add()
    for route in (path, PATHS[api]) if first else (PATHS[api], path):
        server.http.post(route, json=run.body(), headers=run.headers | AUTO)
    assert upstream.seen[0].outputs() == upstream.seen[1].outputs() != run.outputs


def test_a_signed_body_is_never_changed(server, upstream):
    upstream.override = lambda _: JSONResponse({})
    body = json.dumps(agent("anthropic").add().body()).encode()
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=made/up, Signature=00", **AUTO}
    assert server.http.post("/model/claude/invoke", content=body, headers=signed).headers[OUTCOMES] == "signed"
    assert upstream.seen[0].content == body


@pytest.mark.parametrize(("encoding", "compress"), [("zstd", zstandard.compress), ("gzip", gzip.compress)])
def test_a_compressed_request_is_pruned_and_an_unchanged_one_goes_on_as_it_came(server, upstream, encoding, compress):
    upstream.override = lambda _: JSONResponse({})
    bodies = [compress(json.dumps(agent("responses").add(output).body()).encode()) for output in (listing(), "ok")]
    for body in bodies:
        server.http.post("/v1/responses", content=body, headers={"content-encoding": encoding, **AUTO})
    assert MARKER.search(upstream.seen[0].outputs()[0])
    assert [seen.headers.get("content-encoding") for seen in upstream.seen] == [None, encoding]
    assert upstream.seen[1].content == bodies[1]


def test_a_body_with_nan_keeps_its_pruned_outputs(server, upstream):
    run = agent().add()
    run.send(server, **AUTO)
    run.fields["temperature"] = float("nan")
    assert run.send(server, **AUTO) == "pruned=1"
    assert b'"temperature":NaN' in upstream.seen[1].content
    assert upstream.seen[1].outputs() == upstream.seen[0].outputs()


def test_a_run_that_outlives_the_store_keeps_its_bytes_and_its_way_back(head_folder, tmp_path, upstream):
    store, run = {"url": str(tmp_path / "s"), "max_days": 1e-8}, agent().add(listing(120), "./migrate.sh")
    for _ in range(2):
        with serving(head_folder, store, upstream=upstream.url, max_wait_s=20, budget=0.5) as server:
            run.send(server)
            path = Path(re.search(r"read them in (\S+),", upstream.seen[-1].outputs()[0])[1])
            assert path.read_text() == run.outputs[0]
            assert server.http.get("/raypruner/outputs/call_0", headers=run.headers).json()["text"] == run.outputs[0]
        assert not path.exists()
        assert not server.gateway.store.keys("original:")
        run.add("ok")
    assert upstream.seen[0].outputs()[0] == upstream.seen[1].outputs()[0]


def test_a_running_server_removes_expired_originals(head_folder, tmp_path, upstream, monkeypatch):
    monkeypatch.setattr("raypruner.proxy.gateway._EXPIRE_S", 0.01)
    (files := Originals()).save("old")
    os.utime(files.path_of("old"), (0, 0))
    with serving(head_folder, tmp_path / "s", upstream=upstream.url):
        deadline = time.monotonic() + 30
        while files.path_of("old").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_caller_on_another_machine_is_not_told_of_a_file(server, upstream):
    run = agent().add(command="./migrate.sh").add(command="pytest")
    run.items[1]["tool_calls"] += run.items.pop(3)["tool_calls"]
    assert run.send(server, **AUTO, **{"forwarded": "for=unknown"}) == "no_way_back=1, pruned=1"
    assert "repeat this call" in upstream.seen[0].outputs()[1]
    assert "originals" not in upstream.seen[0].outputs()[1]


def test_fetch_takes_the_range_that_a_marker_gives(server, upstream):
    run = agent().add(command="sed -n 100,139p a.py", call_id="ranged")
    run.send(server, **AUTO)
    count, first, last = map(int, MARKER.search(upstream.seen[0].outputs()[0]).groups())
    answer = server.http.get(f"/raypruner/outputs/ranged?lines={first}-{last}", headers=run.headers)
    assert answer.json()["text"] == "".join(split_lines(run.outputs[0])[first - 100 :][:count])
