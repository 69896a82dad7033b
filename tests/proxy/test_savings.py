"""What the proxy says it has saved, against the bills of a scripted provider, and the page that shows it."""

import gzip
import json
import os
import re
import shutil
import subprocess
import threading
import time

import httpx
import pytest
from starlette.responses import JSONResponse, Response

from examples import listing
from gateways import MARK, Agent, serving
from raypruner.proxy import savings
from raypruner.proxy.page.server import PageServer
from raypruner.proxy.savings_log import RequestRecord, closing_line, read_runs, write_record
from raypruner.proxy.store import StoreSettings, open_store
from raypruner.proxy.totals import Totals
from raypruner.pruning.prices import PriceSettings, prices_for
from services import call
from upstream import ScriptedUpstream

HOSTILE = "</td><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
MODELS = {"anthropic": "claude-sonnet-4-6", "responses": "gpt-5.6", "chat": "gpt-5.6"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return StoreSettings(url=str(tmp_path_factory.mktemp("savings") / "store.db"))


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def server(head_folder, store, upstream):
    settings = {
        "upstreams": dict.fromkeys(("anthropic", "openai", "chatgpt"), upstream.url),
        "upstream": "auto",
        "budget": 0.3,
        "max_wait_s": 60,
    }
    with serving(head_folder, store.url, **settings) as running:
        yield running


@pytest.fixture(autouse=True)
def fresh_upstream(upstream):
    upstream.reset()


def launched(server, tag):
    return httpx.Client(base_url=f"{server.url}/raypruner/run/{tag}/openai", timeout=60)


def agent_of(api, task, **fields):
    return Agent(api, task, model=MODELS[api], **(MARK if api == "anthropic" else {}), **fields)


def play(agent, http, outputs, server=None, **headers):
    for output in outputs:
        assert agent.add(output).post(http, **headers).is_success
        if server:
            server.settle()


def recorded(server, tag):
    server.http.get("/raypruner/savings")
    [run] = read_runs(server.gateway.store, tag)
    return run


def bill(upstream, model):
    usages = [seen.usage for seen in upstream.seen]
    return sum(one.total for one in usages), sum(
        prices_for(model).of(one.plain, one.read, one.written) for one in usages
    )


@pytest.mark.parametrize(
    ("api", "timing", "stream"),
    [
        ("anthropic", "arrival", True),
        ("anthropic", "next_turn", False),
        ("responses", "next_turn", True),
        ("chat", "arrival", False),
    ],
)
def test_savings_are_the_difference_between_two_real_bills(server, upstream, api, timing, stream):
    tag, outputs = f"{api}-{timing}", [listing(100, seed=seed).replace("\n", f" in file {seed}\n") for seed in range(8)]
    with httpx.Client(base_url=upstream.url) as direct:
        play(agent_of(api, tag, stream=stream), direct, outputs)
    tokens_before, cost_before = bill(upstream, MODELS[api])
    upstream.reset()
    with launched(server, tag) as http:
        play(agent_of(api, tag, stream=stream), http, outputs, server, **{"x-raypruner": timing})
    tokens, cost = bill(upstream, MODELS[api])
    amounts = recorded(server, tag).amounts
    assert (amounts.requests, amounts.tokens, amounts.estimated) == (8, tokens, 0)
    assert amounts.tokens_saved == pytest.approx(tokens_before - tokens, rel=0.2)
    assert amounts.cost_saved == pytest.approx(cost_before - cost, abs=0.15 * cost_before)


@pytest.mark.parametrize("timing", ["arrival", "next_turn"])
def test_a_run_in_which_nothing_was_pruned_saves_exactly_nothing_and_says_why(server, store, timing, caplog):
    with launched(server, tag := f"short-{timing}") as http:
        play(agent_of("anthropic", tag), http, [f"{n}\nok\n" for n in range(6)], server, **{"x-raypruner": timing})
    amounts = recorded(server, tag).amounts
    assert (amounts.tokens_saved, amounts.cost_saved, amounts.cost > 0) == (0, 0, True)
    assert closing_line(store, tag) == "saved nothing: every tool output stayed whole (6 too short to prune)"
    assert caplog.text.count(f"run {tag}: nothing has been pruned so far") == 1


def test_fetching_an_original_back_counts_against_the_saving(server, upstream):
    agent, output = agent_of("anthropic", "fetches"), listing(200)
    with launched(server, "fetches") as http:
        agent.add(output, "make test").post(http)
        saved = recorded(server, "fetches").amounts.cost_saved
        path = re.search(r"/\S+/originals/\w+\.txt", upstream.seen[-1].outputs()[0])[0]
        agent.add(output, f"cat {path}").post(http)
    run = recorded(server, "fetches")
    assert run.amounts.cost_saved < 0 < saved
    assert re.fullmatch(r"added .* tokens .* and about .*asked for hidden lines once", run.line())


@pytest.mark.parametrize(("command", "is_charged"), [("sed -n {first},{last}p a.py", True), ("pytest", False)])
def test_reading_a_markers_range_counts_against_the_saving(server, upstream, command, is_charged):
    agent, output = agent_of("anthropic", tag := f"range-{is_charged}"), listing(200)
    with launched(server, tag) as http:
        agent.add(output, "cat a.py").post(http)
        saved = recorded(server, tag).amounts.tokens_saved
        ranges = re.findall(r"lines: (\d+)-(\d+)", upstream.seen[-1].outputs()[0])
        first, last = max(((int(first), int(last)) for first, last in ranges), key=lambda ends: ends[1] - ends[0])
        lines = "".join(output.splitlines(keepends=True)[first - 1 : last])
        agent.add(lines, command.format(first=first, last=last)).post(http)
    run = recorded(server, tag)
    assert (run.amounts.tokens_saved < saved) == is_charged
    assert (list(run.outputs.values())[-1].outcome == "fetched") == is_charged


def test_the_closing_line_names_what_went_wrong(server, store, upstream, caplog):
    with launched(server, "garbled") as http:
        upstream.override = lambda _: JSONResponse({})
        for _ in range(2):
            http.post("/v1/messages", content=b"\x00")
    with launched(server, "elsewhere") as http:
        http.post("/v1/another/api", json={})
    with launched(server, "refused") as http:
        upstream.override = lambda _: JSONResponse({}, 401)
        Agent().post(http)
    server.http.get("/raypruner/savings")
    assert closing_line(store, "garbled") == "saved nothing: 2 requests could not be read as a JSON object"
    assert "1 request went to a route that is not a chat API" in closing_line(store, "elsewhere")
    assert closing_line(store, "refused") == "saved nothing: 1 request got error 401 from the provider"
    assert "no request" in closing_line(store, "silent")
    assert caplog.text.count("run garbled: 1 request could not be read") == 1


def test_a_compressed_answer_passes_untouched_and_its_usage_is_read(server, upstream):
    packed = gzip.compress(json.dumps({"usage": {"prompt_tokens": 1234, "completion_tokens": 5}}).encode())
    upstream.override = lambda _: Response(packed, headers={"content-encoding": "gzip"}, media_type="application/json")
    with launched(server, "packed") as http, http.stream("POST", "/v1/chat/completions", json=Agent().body()) as answer:
        assert b"".join(answer.iter_raw()) == packed
    assert recorded(server, "packed").amounts.tokens == 1234


@pytest.mark.parametrize(
    ("given", "passed"),
    [("gzip, deflate, br, zstd", "gzip, deflate"), ("br;q=1.0", "identity"), ("gzip", "gzip")],
)
def test_the_provider_is_not_offered_a_compression_that_would_hide_its_usage(server, upstream, given, passed):
    with launched(server, "brotli") as http:
        Agent().post(http, **{"accept-encoding": given})
    assert upstream.seen[-1].headers["accept-encoding"] == passed


def test_without_reported_usage_the_figures_are_marked_as_estimates(server, upstream):
    upstream.override = lambda _: JSONResponse({})
    with launched(server, "mute") as http:
        play(Agent(task="mute"), http, [listing(100)], **{"x-raypruner": "arrival"})
    amounts = recorded(server, "mute").amounts
    assert (amounts.estimated, amounts.unpriced, 0.5 < amounts.tokens_share() < 1) == (1, 1, True)


def test_the_queue_is_bounded_while_the_store_hangs(tmp_path, monkeypatch):
    store, free = open_store(StoreSettings(url=str(tmp_path / "db"))), threading.Event()
    monkeypatch.setattr(savings, "write_record", lambda *_: free.wait())
    counter = savings.Savings(PriceSettings(), totals := Totals(store), store)
    for _ in range(100):
        counter.count(None, "off")
    free.set()
    counter.flush()
    counter.count(None, "off")
    assert totals.read() == {"uncounted_requests": 36}


def test_reading_leaves_old_records_to_expire(tmp_path):
    store = open_store(StoreSettings(url=str(tmp_path / "db")))
    write_record(store, RequestRecord(time=time.time() - 8 * 86400, run="old"))
    write_record(store, RequestRecord(time=time.time(), run="a:b*"))
    assert [run.id for run in read_runs(store)] == ["a:b*"]


@pytest.fixture(scope="module")
def shown(server, upstream):
    """A run whose task, command and output all hold markup."""
    upstream.reset()
    agent = agent_of("anthropic", f"Fix {HOSTILE}")
    output = "".join(f"{line[:-1]} {HOSTILE}\n" for line in listing(60).splitlines(keepends=True))
    with launched(server, "shown") as http:
        agent.add(output, f"cat a.py # {HOSTILE}").post(http, **{"x-raypruner": "arrival"})
    return recorded(server, "shown"), upstream.seen[-1].outputs()[0]


def test_savings_reads_the_store_and_agrees_with_the_server(server, store, shown, capsys, monkeypatch):
    monkeypatch.delenv("RAYPRUNER_URL", raising=False)
    monkeypatch.setenv("RAYPRUNER_STORE", store.url)

    def printed(*arguments):
        assert call("savings", *arguments) == 0
        return capsys.readouterr().out

    served, stored = printed("--json", "--url", server.url), printed("--json")
    assert json.loads(served)["runs"] == json.loads(stored)["runs"]
    assert "<script>" not in served
    days, runs = (json.loads(stored)[name] for name in ("days", "runs"))
    assert sum(day["cost_saved"] for day in days) == pytest.approx(sum(run["cost_saved"] for run in runs))
    assert re.search(r"By day.*By run.*\| shown .*\$0\.\d+ \(\d+\.\d%\)", printed(), re.DOTALL)
    assert re.fullmatch(r"saved [\d,]+ prompt tokens \(.*\) and about \$.*; pruned 1 of 1 tool output", shown[0].line())
    assert printed(f"store.url={store.url}.absent").startswith("Nothing has been recorded")


@pytest.fixture(scope="module")
def page(store):
    with PageServer(open_store(store)) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


def test_the_page_leads_to_each_dropped_line_and_keeps_text_as_text(page, shown):
    (run, sent), url = shown, page.url
    for link in ("?run=shown", f"?run=shown&amp;output={next(iter(run.outputs))}", ""):
        text = httpx.get(url).text
        assert f'href="{link}' in text
        assert "&lt;script&gt;" in text and "<script>" not in text and "<img" not in text
        url = page.url + link.replace("&amp;", "&")
    assert text.count('<tr class="dropped">') == 60 - sent.count(HOSTILE) > 0
    assert httpx.get(page.url + "?run=shown&output=absent").status_code == 404


def test_the_page_needs_its_secret_and_a_local_name(page):
    root = page.url.removesuffix(page.secret_path)
    refused = [httpx.get(root), httpx.get(f"{root}/{'x' * 32}/"), httpx.get(page.url, headers={"host": "example.com"})]
    assert [answer.status_code for answer in refused] == [403] * 3
    headers = httpx.get(page.url, headers={"origin": "https://example.com"}).headers
    assert "access-control-allow-origin" not in headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_markup_as_text(page, shown, tmp_path):
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    flags = [*quiet.split(), "--disable-sync", f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    url = f"{page.url}?run=shown&output={next(iter(shown[0].outputs))}"
    document = subprocess.run(
        ["chromium", "--headless", *flags, "--dump-dom", url], capture_output=True, text=True
    ).stdout
    assert "<title>Output · raypruner</title>" in document
    assert document.count("&lt;script&gt;") == 61 and "<img" not in document
