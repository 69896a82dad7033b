"""Which upstream a request reaches, and TLS. Every maker's address is a scripted server on loopback."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from starlette.requests import Request
from starlette.responses import JSONResponse

from gateways import serving
from raypruner.proxy.access import Access
from raypruner.proxy.settings import ServeSettings
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port
from raypruner.support.settings import parse_settings
from upstream import ScriptedUpstream

BASES = {"anthropic": "", "openai": "/v1", "chatgpt": "/backend-api/codex", "own": "/team/llm?api-version=7"}
CLAUDE_KEY = {"x-api-key": "made-up", "anthropic-version": "2023-06-01"}
CLAUDE_LOGIN = {"authorization": "Bearer sk-ant-oat01-made-up"}
CLAUDE_TOKEN = {"authorization": "Bearer sk-made-up", "anthropic-version": "2023-06-01"}
OPENAI_KEY = {"authorization": "Bearer sk-proj-made-up"}
CHATGPT_LOGIN = {"authorization": "Bearer eyJ.made.up", "chatgpt-account-id": "1"}
OPAQUE = {"authorization": "Bearer made-up"}
RUN = "/raypruner/run/claude-1"


@pytest.fixture(scope="module")
def reach(head_folder, tmp_path_factory):
    """Sends a request, and returns who got it at which path, or the status if nobody did."""
    with contextlib.ExitStack() as stack:
        makers = {name: stack.enter_context(ScriptedUpstream()) for name in BASES}
        upstreams = {name: makers[name].url + base for name, base in BASES.items()}
        store = tmp_path_factory.mktemp("store") / "db"
        server = stack.enter_context(serving(head_folder, store, upstream="auto", upstreams=upstreams))

        def reach(request, headers):
            for maker in makers.values():
                maker.reset()
                maker.override = lambda _: JSONResponse({})
            method, path = request.split()
            answer = server.http.request(method, path, headers=headers, content=b"{}" if method == "POST" else None)
            return " ".join(f"{name} {one.url}" for name in makers for one in makers[name].seen) or answer.status_code

        yield reach


@pytest.mark.parametrize(
    ("request_line", "headers", "reached"),
    [
        ("POST /v1/messages?beta=true", CLAUDE_KEY, "anthropic /v1/messages?beta=true"),
        ("POST /v1/messages/count_tokens", CLAUDE_TOKEN, "anthropic /v1/messages/count_tokens"),
        ("GET /v1/models", CLAUDE_KEY, "anthropic /v1/models"),
        ("GET /api/oauth/profile", CLAUDE_LOGIN, "anthropic /api/oauth/profile"),
        ("POST /v1/chat/completions", OPAQUE, "openai /v1/chat/completions"),
        ("POST /responses", OPENAI_KEY, "openai /v1/responses"),
        ("GET /v1/models", {"authorization": "Bearer sk-made-up"}, "openai /v1/models"),
        ("POST /v1/files", OPAQUE | {"user-agent": "OpenAI/Python 2"}, "openai /v1/files"),
        ("POST /v1/responses", CHATGPT_LOGIN, "chatgpt /backend-api/codex/responses"),
        ("GET /models", CHATGPT_LOGIN, "chatgpt /backend-api/codex/models"),
        (f"HEAD {RUN}/anthropic/api/hello", {}, "anthropic /api/hello"),
        (f"HEAD {RUN}/anthropic", {}, "anthropic /"),
        (f"GET {RUN}/anthropic/health", OPAQUE, "anthropic /health"),
        (f"POST {RUN}/openai/v1/responses", OPAQUE, "openai /v1/responses"),
        (f"POST {RUN}/auto/responses", CHATGPT_LOGIN, "chatgpt /backend-api/codex/responses"),
        (f"POST {RUN}/auto/responses", OPENAI_KEY, "openai /v1/responses"),
        (f"POST {RUN}/own/v1/messages?beta=true", OPENAI_KEY, "own /team/llm/v1/messages?api-version=7&beta=true"),
        (f"POST {RUN}/own/model/a%2Fb%3A0/invoke", OPAQUE, "own /team/llm/model/a%2Fb%3A0/invoke?api-version=7"),
    ],
)
def test_a_request_reaches_its_maker(reach, request_line, headers, reached):
    assert reach(request_line, headers) == reached


@pytest.mark.parametrize(
    ("request_line", "headers", "status"),
    [
        ("POST /v1/chat/completions", CLAUDE_KEY, 400),
        ("POST /v1/chat/completions", CLAUDE_LOGIN, 400),
        ("POST /v1/responses", CLAUDE_TOKEN, 400),
        ("POST /v1/messages", OPENAI_KEY | {"anthropic-version": "2023-06-01"}, 400),
        ("POST /v1/messages", {"authorization": "Bearer sk-made-up"}, 400),
        ("POST /v1/messages", CHATGPT_LOGIN, 400),
        ("GET /v1/models", CLAUDE_KEY | OPENAI_KEY, 400),
        ("POST /v1/chat/completions", {"api-key": "made-up"}, 400),
        ("POST /model/claude/invoke", CLAUDE_TOKEN, 400),
        ("POST /v1/projects/p/locations/l/publishers/anthropic/models/claude:rawPredict", OPAQUE, 404),
        ("GET /v1/models", OPAQUE, 404),
        (f"POST {RUN}/openai/responses", CLAUDE_LOGIN, 400),
        (f"GET {RUN}/anthropic/v1/models", OPENAI_KEY, 400),
        (f"GET {RUN}/anthropic/v1/models", CHATGPT_LOGIN, 400),
    ],
)
def test_a_credential_goes_to_no_other_maker(reach, request_line, headers, status):
    assert reach(request_line, headers) == status


def test_neither_a_request_nor_a_web_page_chooses_an_address(reach):
    assert reach(f"GET {RUN}/localhost/v1/models", CLAUDE_KEY) == 404
    assert reach(f"GET {RUN}/own/%2e%2e/admin", OPAQUE) == 400
    assert reach(f"GET {RUN}/own@localhost/", OPAQUE) == 404
    assert reach(f"GET {RUN}/anthropic//localhost:1/x", OPAQUE) == "anthropic //localhost:1/x"
    assert reach(f"POST {RUN}/own/v1/messages", {"origin": "http://localhost:3000"}) == 403


def test_a_proxy_for_one_upstream_is_no_way_to_others(head_folder, tmp_path):
    with ScriptedUpstream() as one, ScriptedUpstream() as other:
        upstreams = dict.fromkeys(BASES, other.url)
        with serving(head_folder, tmp_path / "db", upstream=one.url, upstreams=upstreams) as server:
            assert server.http.get(f"{RUN}/anthropic/v1/models").status_code == 404
    assert one.seen == other.seen == []


def test_the_makers_addresses_are_settings(monkeypatch):
    monkeypatch.setenv("RAYPRUNER_OPENAI_URL", "http://localhost:1/v1")
    upstreams = parse_settings(ServeSettings, {"upstreams": {"chatgpt": "http://localhost:2"}}).upstreams
    assert list(upstreams.values()) == ["https://api.anthropic.com", "http://localhost:1/v1", "http://localhost:2"]
    for given, message in (({"own": "localhost"}, "own: expected a URL"), ({"a/b": "http://localhost"}, "a name is")):
        with pytest.raises(UserError, match=message):
            parse_settings(ServeSettings, {"upstreams": given})


@pytest.mark.parametrize(
    ("client", "headers", "is_local"),
    [
        ("127.0.0.1", {"host": "localhost:8000"}, True),
        ("192.0.2.1", {"host": "localhost:8000"}, False),
        ("127.0.0.1", {"host": "pruner.example"}, False),
        ("127.0.0.1", {"host": "localhost:8000", "x-forwarded-for": "192.0.2.1"}, False),
    ],
)
def test_only_a_direct_caller_on_loopback_is_local(client, headers, is_local):
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    assert Access().is_local(Request({"type": "http", "path": "/", "client": (client, 1), "headers": raw})) == is_local


class Answering(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The port of a server whose certificate is for 127.0.0.1, and the file of its own authority."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(file := tmp_path_factory.mktemp("tls") / "ca.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, str(file)
        server.shutdown()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_an_authority_that_the_environment_names_is_trusted(head_folder, tmp_path, monkeypatch, tls, variable):
    monkeypatch.setenv(variable, tls[1])
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "gone.pem"))
    with serving(head_folder, tmp_path / "db", upstream=f"https://127.0.0.1:{tls[0]}") as server:
        assert server.http.get("/v1/models").status_code == 204


def test_a_failed_connection_names_its_cause(head_folder, tmp_path, monkeypatch, caplog, tls):
    def failure(url):
        with serving(head_folder, tmp_path / "db", upstream=url) as server:
            answer = server.http.get("/v1/models", headers=OPAQUE)
        assert answer.status_code == 502
        assert answer.json()["detail"] in caplog.text
        return answer.json()["detail"]

    assert "certificate was refused: unable to get local issuer" in failure(f"https://127.0.0.1:{tls[0]}")
    monkeypatch.setenv("SSL_CERT_FILE", tls[1])
    assert "Hostname mismatch" in failure(f"https://localhost:{tls[0]}")
    with ScriptedUpstream() as plain:
        assert "TLS failed" in failure(plain.url.replace("http:", "https:"))
    assert "ConnectError" in failure(f"https://127.0.0.1:{free_port()}")
    assert "made-up" not in caplog.text
