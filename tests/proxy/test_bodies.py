"""Bodies: numbers that survive a rewrite, compression, and what streams through unread."""

import gzip
import hashlib
import json
import pickle
import socket
import tracemalloc

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request
from starlette.responses import JSONResponse

from examples import listing, record
from gateways import PATHS, Agent, serving
from raypruner.proxy.bodies import Unreadable, decode, parse_json, to_json
from services import wait_for
from upstream import ScriptedUpstream, hosting, outputs_of

NUMBERS = ["NaN", "Infinity", "-Infinity", "1e400", "1e-400", "1.10", "1E5", "-0", "-0.0", "0.1" + "7" * 40, "9" * 5000]
NUMBERS += ["18446744073709551616", "0.5", "1.0", "12"]
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def shared(head_folder, tmp_path_factory):
    store = tmp_path_factory.mktemp("store") / "db"
    with ScriptedUpstream() as upstream, serving(head_folder, store, upstream=upstream.url, max_body_mb=1) as server:
        yield server, upstream


@pytest.fixture
def server(shared):
    return shared[0]


@pytest.fixture
def upstream(shared):
    shared[1].reset()
    shared[1].override = lambda _: JSONResponse({})
    return shared[1]


@given(JSON)
def test_compact_json_is_written_back_as_it_came(value):
    body = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    assert to_json(parse_json(body)) == body


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,4})?", fullmatch=True))
def test_every_number_keeps_its_text_also_between_processes(text):
    assert to_json(pickle.loads(pickle.dumps(parse_json(f"[{text}]".encode())))) == f"[{text}]".encode()


def test_a_lone_surrogate_keeps_its_escape():
    assert to_json(parse_json(body := rb'{"\udc80":"a\ud83d"}')) == body


@pytest.mark.parametrize("api", PATHS)
def test_odd_numbers_stop_no_pruning(server, upstream, api):
    run, numbers = Agent(api, f"Numbers in {api}.", odd="HERE"), f"[{','.join(NUMBERS)}]"
    run.add(listing(400))
    body = json.dumps(run.body()).replace('"HERE"', numbers)
    server.http.post(PATHS[api], content=body, headers={"x-raypruner": "arrival"})
    sent_on = upstream.seen[-1].content.decode()
    assert f'"odd":{numbers}' in sent_on
    assert len(outputs_of(parse_json(sent_on.encode()))[0]) < len(run.outputs[0])


@pytest.mark.parametrize("encoding", PACKERS)
def test_decoding_is_bounded_and_names_its_faults(encoding):
    pack = PACKERS[encoding]
    assert decode(pack(b"one ") + pack(b"two"), encoding.upper(), 1) == b"one two"
    bomb = pack(bytes(2**20)) * 1000
    tracemalloc.start()
    with pytest.raises(Unreadable) as too_large:
        decode(bomb, encoding, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (too_large.value.reason, peak < 8 * 2**20) == ("too_large", True)
    for body, named in ((b"plain text", encoding), (b"", "br"), (pack(b"x"), f"{encoding}, br")):
        with pytest.raises(Unreadable) as refusal:
            decode(body, named, 1)
        assert refusal.value.reason == "compressed"


@pytest.mark.parametrize("encoding", PACKERS)
def test_prune_takes_a_compressed_body(server, encoding):
    body = PACKERS[encoding](json.dumps(record("ok\n")).encode())
    answer = server.http.post("/prune", content=body, headers={"content-encoding": encoding})
    assert answer.json()["pruned_code"] == "ok\n"


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_chat_body_past_a_limit_goes_on_unread(server, upstream, in_chunks):
    for run, reason in [
        (Agent().add(listing(60_000)), "too_large"),
        (Agent(tools=json.loads("[" * 200 + "]" * 200)), "too_deep"),
    ]:
        body = json.dumps(run.body()).encode()
        parts = (body[start : start + 50_000] for start in range(0, len(body), 50_000))
        answer = server.http.post(PATHS["chat"], content=parts if in_chunks else body)
        assert (answer.status_code, answer.headers["x-raypruner-outputs"]) == (200, reason)
        assert upstream.seen[-1].content == body
    assert upstream.seen[0].headers.get("transfer-encoding") == ("chunked" if in_chunks else None)


def test_a_request_without_a_body_gains_none(server, upstream):
    server.http.get("/v1/models")
    assert not {"content-length", "transfer-encoding"} & upstream.seen[0].headers.keys()


@pytest.mark.parametrize("path", ["/v1/files", PATHS["chat"]])
def test_a_large_upload_takes_little_memory(head_folder, tmp_path, path):
    async def hashing(scope, receive, send):
        hashed = hashlib.sha256()
        async for chunk in Request(scope, receive).stream():
            hashed.update(chunk)
        await JSONResponse(hashed.hexdigest())(scope, receive, send)

    chunk, count = bytes(range(256)) * 256, 1000
    with hosting(hashing) as url, serving(head_folder, tmp_path / "db", upstream=url, max_body_mb=1) as server:
        server.http.get("/v1/models")
        tracemalloc.start()
        answer = server.http.post(path, content=(chunk for _ in range(count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert answer.json() == hashlib.sha256(chunk * count).hexdigest()
    assert peak < len(chunk) * count / 8


@pytest.mark.parametrize("path", ["/prune", "/v1/files", PATHS["chat"]])
def test_a_caller_that_leaves_in_mid_body_is_no_server_error(server, upstream, path):
    def left():
        lines = server.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if 'status="499"' in line)

    before = left()
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as caller:
        caller.sendall(f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 100\r\n\r\nhalf".encode())
    wait_for(lambda: left() == before + 1, seconds=30)
