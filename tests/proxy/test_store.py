"""The store, on SQLite and on a real Redis."""

import contextlib
import gzip
import json
import resource
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis

from examples import listing
from gateways import PATHS, SURE_TO_PRUNE, Agent, own_listing, serving
from raypruner.proxy.store import StoreError, StoreFull, StoreSettings, base, open_store, sqlite
from raypruner.proxy.store import redis as redis_store
from raypruner.support.errors import UserError
from raypruner.support.processes import free_port, listens
from raypruner.support.storage import USER_FOLDER_VARIABLE
from services import started, wait_for
from upstream import ScriptedUpstream, outputs_of

HOUR, KB = 3600, b"x" * 1024


def redis_server(port):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    return started("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", output=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def redis_url():
    with redis_server(port := free_port()):
        wait_for(lambda: listens(port))
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "new" / "store.db")
    redis.from_url(url := request.getfixturevalue("redis_url")).flushall()
    return url


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time())
    for module in (base, sqlite, redis_store):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture(scope="module")
def upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


def test_the_first_writer_wins(url):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(open_store, [StoreSettings(url=url)] * 4))
        for key in map(str, range(20)):
            firsts = list(pool.map(lambda n, key=key: stores[n].add(key, b"%d" % n), range(4)))
            [winner] = [b"%d" % n for n in range(4) if firsts[n] is None]
            assert set(firsts) == {None, winner} == {None, stores[0].get([key])[key]}


def test_keys_and_totals(url, clock):
    store = open_store(StoreSettings(url=url))
    for key in ("a:1", "a:2", "b:1"):
        clock.now += HOUR
        store.add(key, KB)
        store.increase({"n": 1.5, key: 1})
    clock.now += HOUR
    assert store.touch(["a:1", "c"]) == {"a:1"}
    assert store.keys("a:") == ["a:1", "a:2"]
    assert open_store(StoreSettings(url=url)).totals() == {"n": 4.5, "a:1": 1, "a:2": 1, "b:1": 1}


def test_what_is_not_used_expires(url, clock):
    store = open_store(StoreSettings(url=url, max_days=1))
    for number in range(40):
        store.add(str(number), KB)
    for _ in range(3):
        clock.now += 10 * HOUR
        store.get(["7"])
        store.expire()
    assert store.keys("") == ["7"]


def test_the_size_is_bounded_and_only_idle_entries_give_way(url, clock):
    store = open_store(StoreSettings(url=url, max_mb=1, live_hours=1))
    store.add("live", KB)
    for number in range(300):
        clock.now += HOUR / 6
        store.add(str(number), 20 * KB)
        assert store.get(["live"])
        assert store.size() < 1.01 * 2**20
    with pytest.raises(StoreFull):
        for number in range(300, 400):
            store.add(str(number), 20 * KB)
    assert len(store.get(["live", "295", "300"])) == 3
    assert store.add("live", 100 * KB) == KB


def test_the_last_writer_of_a_put_wins(url):
    store = open_store(StoreSettings(url=url))
    store.put({})
    store.put({"a": 20 * KB, "choice:b": b"1"})
    size = store.size()
    for _ in range(5):
        store.put({"a": 20 * KB, "choice:b": b"2"})
    assert store.get(["a", "choice:b", "c"]) == {"a": 20 * KB, "choice:b": b"2"}
    assert (store.size(), store.keys("choice:")) == (size, ["choice:b"])


def test_a_put_is_whole_or_nothing_and_a_full_store_still_replaces(url):
    store = open_store(StoreSettings(url=url, max_mb=0.1))
    store.put({"choice:a": b"1"})
    with pytest.raises(StoreFull):
        for number in range(1000):
            store.put({str(number): KB})
    with pytest.raises(StoreFull):
        store.put({"choice:a": KB, "choice:new": KB})
    assert store.get(["choice:a", "choice:new"]) == {"choice:a": b"1"}
    store.put({"choice:a": KB})
    assert store.get(["choice:a"]) == {"choice:a": KB}


def test_decisions_never_expire_and_are_the_last_to_give_way(url, clock):
    store, decisions = open_store(StoreSettings(url=url, max_mb=1)), {"choice:a", "decision:b"}
    store.put(dict.fromkeys([*decisions, "original:c"], b"1"))
    clock.now += 365 * 24 * HOUR
    store.expire()
    assert set(store.keys("")) == decisions
    for number in range(200):
        clock.now += 5 * HOUR
        store.add(str(number), 20 * KB)
    assert decisions < set(store.keys(""))
    with pytest.raises(StoreFull):
        for number in range(200, 300):
            store.add(str(number), 20 * KB)
    assert not decisions & set(store.keys(""))


def test_decisions_in_a_redis_of_version_1_stop_expiring(redis_url, clock):
    (old := redis.from_url(redis_url)).flushall()
    old.mset({"raypruner:format_version": 1, "raypruner:size": 602})
    old.hset("raypruner:entries", mapping={"decision:a": "1", "reading:b": "2"})
    old.zadd("raypruner:used", {"decision:a": clock.now, "reading:b": clock.now})
    store = open_store(StoreSettings(url=redis_url))
    clock.now += 365 * 24 * HOUR
    store.expire()
    assert (store.get(["decision:a", "reading:b"]), store.size()) == ({"decision:a": b"1"}, 301)


@contextlib.contextmanager
def no_room(url):
    """Writes fail as on a full disk, or in a Redis that is out of memory."""
    if url.startswith("redis"):
        redis.from_url(url).config_set("maxmemory", 1)
        try:
            yield
        finally:
            redis.from_url(url).config_set("maxmemory", 0)
    else:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_store_that_cannot_be_written_is_still_read(url, clock):
    store = open_store(StoreSettings(url=url))
    store.put({"choice:a": b"1", "b": b"2"})
    clock.now += HOUR
    with no_room(url):
        with pytest.raises(StoreError):
            store.put({"choice:a": b"3", "c": KB})
        found, touched = store.get(["choice:a", "b", "c"]), store.touch(["b", "c"])
    assert (found, touched) == ({"choice:a": b"1", "b": b"2"}, {"b"})
    store.put({"c": KB})


@pytest.mark.parametrize("damage", ["header", "middle", "deleted"])
def test_health_fails_over_a_damaged_file(head_folder, tmp_path, damage):
    with serving(head_folder, path := tmp_path / "db") as server:
        server.gateway.store.put({f"choice:{number}": KB for number in range(100)})
        sqlite3.connect(path).execute("PRAGMA wal_checkpoint(TRUNCATE)").connection.close()
        assert server.http.get("/health").status_code == 200
        if damage == "deleted":
            path.unlink()
        else:
            with path.open("r+b") as file:
                file.seek(0 if damage == "header" else 10 * 4096)
                file.write(b"\xff" * 2 * 4096)
        wait_for(lambda: server.http.get("/health").status_code == 503, seconds=60)
        assert server.http.get("/health").json()["status"] == "store_error"


def test_a_newer_format_is_refused(url):
    open_store(StoreSettings(url=url))
    if url.startswith("redis"):
        redis.from_url(url).set("raypruner:format_version", 3)
    else:
        sqlite3.connect(url).execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(UserError, match="needs a newer raypruner"):
        open_store(StoreSettings(url=url))


def test_only_the_owner_can_read_the_file(tmp_path):
    store = open_store(StoreSettings(url=str(tmp_path / "store.db")))
    store.add("key", KB)
    files = [tmp_path / f"store.db{end}" for end in ("", "-wal", "-shm")]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    files[0].chmod(0o644)
    open_store(store.settings)
    assert files[0].stat().st_mode & 0o777 == 0o600


def test_the_default_store_is_the_users_wherever_the_server_starts(tmp_path, monkeypatch):
    for name in ("RAYPRUNER_HOME", "RAYPRUNER_STORE", USER_FOLDER_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name, first in (("one", None), ("two", b"one")):
        (project := tmp_path / name).mkdir()
        monkeypatch.chdir(project)
        assert open_store(StoreSettings()).add("key", name.encode()) == first
        assert not list(project.iterdir())


def test_what_is_no_store_is_refused_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("My notes.\n" * 99)
    sqlite3.connect(other := tmp_path / "mlflow.db").execute("CREATE TABLE runs (id)").connection.close()
    before = [(path.read_bytes(), path.stat().st_mode) for path in (notes, other)]
    for url, message in [
        (notes, "not a database"),
        (other, "another program's database"),
        (tmp_path, "cannot open"),
        ("postgres://me:hunter2@localhost/db", "neither a file nor redis"),
        (f"redis://:hunter2@127.0.0.1:{free_port()}", "cannot use"),
    ]:
        with pytest.raises(UserError, match=message) as refusal:
            open_store(StoreSettings(url=str(url)))
        assert "hunter2" not in str(refusal.value)
    assert [(path.read_bytes(), path.stat().st_mode) for path in (notes, other)] == before


def test_a_run_keeps_its_bytes_over_a_restart_with_other_settings(url, head_folder, upstream):
    run = Agent()
    with serving(head_folder, url, upstream=upstream.url, **SURE_TO_PRUNE) as server:
        for output in (own_listing(0), listing(14), own_listing(1)):
            run.add(output).send(server)
    before = upstream.seen[-1].outputs()
    with serving(head_folder, url, upstream=upstream.url, threshold=0.9, guards={"min_chars": 0}) as server:
        assert run.add("ok").send(server) == "one_line=1, pruned=2, short=1"
        assert server.metric('outputs_total{outcome="pruned"') == 2
    assert upstream.seen[-1].outputs()[:2] == before[:2]


def test_runs_in_a_store_of_the_first_release_keep_their_bytes(head_folder, upstream, tmp_path):
    """The proxy of commit 158b2ba wrote the store for these runs, and sent these outputs on."""
    released = Path(__file__).with_name("released_store")
    (tmp_path / "store.db").write_bytes(gzip.decompress((released / "store.db.gz").read_bytes()))
    runs = json.loads(gzip.decompress((released / "runs.json.gz").read_bytes()))
    with serving(head_folder, tmp_path / "store.db", upstream=upstream.url) as server:
        assert server.metric('outputs_total{outcome="pruned"') == 12
        for run in runs:
            original = outputs_of(run["body"])[0]
            listed = server.http.get("/raypruner/outputs", headers=run["headers"]).json()
            fetched = server.http.get(f"/raypruner/outputs/{listed[-1]['id']}", headers=run["headers"]).json()
            assert fetched["text"] in outputs_of(run["body"])
            for timing in ({"x-raypruner": run["timing"]}, {}):
                server.http.post(PATHS[run["api"]], json=run["body"], headers=run["headers"] | timing)
                assert upstream.seen[-1].outputs() == run["outputs_sent_on"]
                assert upstream.seen[-1].outputs()[0] != original


def test_a_full_store_stops_new_pruning_and_changes_no_run(head_folder, upstream, tmp_path):
    with serving(
        head_folder, {"url": str(tmp_path / "db"), "max_mb": 0.07}, upstream=upstream.url, **SURE_TO_PRUNE
    ) as server:
        upstream.reset()
        run = Agent()
        outcomes = [run.add(own_listing(number, 150)).send(server) for number in range(9)]
        assert "pruned" in outcomes[1]
        assert "store_full" in outcomes[-1]
        assert server.http.get("/raypruner/outputs/call_0", headers=run.headers).json()["text"] == run.outputs[0]
    for number in range(8):
        assert len({seen.outputs()[number] for seen in upstream.seen[number + 1 :]}) == 1


def test_a_run_keeps_its_bytes_on_a_full_disk_and_long_after_max_days(url, head_folder, upstream, clock):
    run = Agent()
    with serving(head_folder, url, upstream=upstream.url, budget=0.6) as server:
        assert run.add().send(server) == "pruned=1"
    [pruned] = upstream.seen[-1].outputs()
    clock.now += 365 * 24 * HOUR
    with serving(head_folder, url, upstream=upstream.url, threshold=0) as server:
        server.gateway.store.expire()
        with no_room(url):
            run.add("ok").post(server.http)
    assert upstream.seen[-1].outputs() == [pruned, "ok"]


def test_a_run_goes_on_unchanged_while_redis_is_down_and_when_it_is_back_empty(head_folder, upstream):
    run, port = Agent(), free_port()
    with redis_server(port) as process:
        wait_for(lambda: listens(port))
        with serving(head_folder, f"redis://127.0.0.1:{port}", upstream=upstream.url, **SURE_TO_PRUNE) as server:
            upstream.reset()
            run.add().send(server)
            run.add().send(server)
            process.kill()
            process.wait()
            assert run.add().send(server) == "pruned=1, store_error=2"
            assert server.metric('outputs_total{outcome="store_error"') == 1
            assert server.http.get("/raypruner/outputs").status_code == 503
            assert server.http.get("/health").json()["status"] == "store_error"
            with redis_server(port):
                wait_for(lambda: listens(port))
                run.add().send(server)
                assert run.add("ok").send(server) == "pruned=2, short=1, unseen=2"
                assert server.http.get("/raypruner/outputs/call_0", headers=run.headers).status_code == 200
    for number in range(4):
        assert len({seen.outputs()[number] for seen in upstream.seen[number + 1 :]}) == 1
