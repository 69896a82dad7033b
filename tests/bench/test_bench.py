"""The agent benchmarks: the real mini-swe-agent in a real sandbox, with live pruners and a scripted model."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from starlette.responses import JSONResponse

import bench_tasks
from endpoint import answering
from examples import write_jsonl
from gateways import serving
from raypruner.bench.job import run_bench
from raypruner.bench.scoring import paired_change
from raypruner.bench.settings import BenchSettings, SandboxSettings
from raypruner.bench.tasks import Task, load_tasks, oolong_score
from raypruner.cluster.session import ray_session
from raypruner.commands.training import episodes_on_ray
from raypruner.heads.saved_head import SavedHead, task_digest
from raypruner.logs.reading import read_runs
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.tracking.connection import connect
from services import run
from upstream import ScriptedUpstream, Turn

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
SECRET = "sk-not-for-any-file"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    return {**bench_tasks.write_tasks(folder, bench_tasks.write_repository(folder)), "repos": folder}


@pytest.mark.parametrize(
    ("reply", "answer", "kind", "expected"),
    [
        ("I counted.\nAnswer: **12**", "[12]", "NUMERIC", 1),
        ("Answer: 10", "[12]", "NUMERIC", 0.5625),
        ("Answer: twelve", "[12]", "NUMERIC", 0),
        ("Label: [spam]", "['spam', 'ham']", "LABEL", 1),
        ("Label: ham", "['spam', 'ham']", "LABEL", 0),
        ("The most common label is spam", "['spam']", "LABEL", 1),
        ("Answer: spam is more common than ham", "['more common than']", "COMPARISON", 1),
        ("Answer: spam is less common than ham", "['more common than']", "COMPARISON", 0),
        ("Date: 01/31/2024", "[datetime.date(2024, 1, 31)]", "DATE", 1),
        ("", "[datetime.date(2024, 1, 31)]", "DATE", 0),
    ],
)
def test_oolongs_rules(reply, answer, kind, expected):
    assert oolong_score(reply, answer, f"ANSWER_TYPE.{kind}") == expected


def test_intervals_are_paired():
    before = np.array([1.0, 100, 1000, np.nan])
    assert paired_change(before, before + 1, relative=False) == pytest.approx((1, 1, 1))
    assert paired_change(before, before * 0.8, relative=True) == pytest.approx((-0.2, -0.2, -0.2))
    assert paired_change(np.zeros(2), np.array([0.0, 2]), relative=False) == (1, 0, 2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Why?", "answer": "So."}], r"rows\.jsonl:1: needs repo and commit_id"),
        ([{"question": "Why?", "answer": "So.", "repo": "../up", "commit_id": "a" * 40}], r"rows\.jsonl:1: repo"),
        ([{"question": "Why?", "answer": "So.", "repo": "a/b", "commit_id": "a" * 40}] * 2, "is there twice"),
    ],
)
def test_a_bad_task_is_named(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        load_tasks("swe-qa-pro", str(write_jsonl(tmp_path / "rows.jsonl", rows)), 1, None)


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("MODEL_KEY", SECRET)
    from raypruner.bench.sandbox import sandbox

    return sandbox


@needs_bubblewrap
def test_bubblewrap_is_offline_read_only_and_shows_nothing_of_the_host(sandbox, files, tmp_path):
    [task, _] = load_tasks("swe-qa-pro", str(files["swe-qa-pro"]), 1, None)
    settings = SandboxSettings(kind="bubblewrap", repos=str(files["repos"]))
    with ScriptedUpstream() as ours, sandbox(task, settings, False, {"timeout": 1}) as box:

        def answer(command):
            return box.execute({"command": command})

        assert answer("cat cart.py; cat")["output"] == bench_tasks.SOURCE
        assert "solution" not in answer("git log --all")["output"]
        for command in ("touch new", f"ls {tmp_path}", f"echo > /dev/tcp/127.0.0.1/{ours.url.rpartition(':')[2]}"):
            assert answer(command)["returncode"], command
        assert SECRET not in answer("env; cat /proc/*/environ")["output"]
        assert len(answer("yes")["output"]) == 16 * 2**20
        late = answer("echo begun; sleep 60")
        assert (late["output"], late["exception_info"]) == ("begun\n", "The command was stopped after 1 s.")


def test_what_docker_is_asked_for(sandbox, tmp_path, monkeypatch):
    """No Docker engine runs in the tests, so a script takes down the arguments."""
    (tmp_path / "docker").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\necho container\n')
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for writable in (False, True):
        with sandbox(Task("Owner__shop-1", "", data="x"), SandboxSettings().settled(), writable, {"timeout": 5}):
            pass
    reading, writing = (line for line in (tmp_path / "calls").read_text().splitlines() if line.startswith("run "))
    assert re.search(r"--network=none .*--read-only .*--volume=\S+:/testbed:ro python:", reading)
    assert re.search(r"--network=none .*/sweb\.eval\.x86_64\.owner_1776_shop-1:", writing)


def task_of(body):
    return body["messages"][1]["content"]


@pytest.mark.slow
@needs_bubblewrap
class TestWholeRuns:
    @pytest.fixture(scope="class")
    @staticmethod
    def model(cluster):
        with ScriptedUpstream() as upstream, ray_session():
            yield upstream

    @pytest.fixture
    def options(self, model, files, tmp_path, monkeypatch):
        monkeypatch.setenv("MODEL_KEY", SECRET)
        llm = [f"llm.url={model.url}/v1", "llm.model=scripted", "llm.concurrency=1", "llm.retries=0"]
        llm += ["llm.extra.top_k=40"]
        return [*llm, "sandbox.kind=bubblewrap", f"sandbox.repos={files['repos']}", f"storage={tmp_path}"]

    @pytest.fixture
    def bench(self, options, files):
        def bench(benchmark, *more, heads=(), baselines=()):
            overrides = [*options, "llm.key_variable=MODEL_KEY", f"data={files[benchmark]}", *more]
            return run_bench(
                benchmark,
                load_settings(BenchSettings, None, overrides),
                list(map(str, heads)),
                baselines,
                episodes_on_ray,
            )

        return bench

    def test_swe_qa_arms_differ_in_the_pruner_alone(self, bench, model, head_folder, tmp_path):
        model.reset(["cat cart.py", "ls", "cat cart.py  # unpruned", Turn("It adds one.")])
        grades = {"correctness": 9, "completeness": 8, "relevance": 7, "clarity": 6, "reasoning": 5}
        keep = json.dumps({"keep": [{"first": 3, "last": 4}]})
        with answering(lambda prompt: json.dumps(grades) if "<answer>" in prompt else keep) as judge:
            helpers = [
                f"{key}.{one}" for key in ("judge", "baseline.self_prune") for one in (f"url={judge.url}", "model=m")
            ]
            rows = bench("swe-qa", *helpers, heads=[head_folder], baselines=["self_prune"])
            assert bench("swe-qa", *helpers, heads=[head_folder], baselines=["self_prune"]) == rows
        assert len(model.seen) == 2 * 3 * 4
        whole, by_itself, ours = rows.values()
        assert [(row["score"], row["calls"], row["rereads"]) for row in rows.values()] == [(7, 4, 1)] * 3
        assert whole["prompt_tokens"] == sum(seen.usage.total for seen in model.seen[:4] + model.seen[12:16]) / 2
        assert by_itself["prompt_tokens_change_high"] < 0 and ours["pruned_outputs"] == 2 and ours["overhead"] > 0

        firsts = [seen.body for seen in model.seen[:12:4]]
        plain, focused, told = (body["messages"].pop(0)["content"] for body in firsts)
        assert firsts[0] == firsts[1] == firsts[2] and firsts[0]["top_k"] == 40
        assert "unpruned" in told.removeprefix(plain) and "focus" in focused.removeprefix(told)
        assert ["(filtered " in output for output in model.seen[11].outputs()] == [True, False, False]
        assert model.seen[0].headers["authorization"] == f"Bearer {SECRET}"
        assert not any(SECRET in path.read_text() for path in tmp_path.rglob("*.json"))
        runs = list(read_runs([f"{tmp_path}/bench/*/trajectories"]))
        assert [bench_tasks.SOURCE in next(one.steps())[1].output for one in runs] == [True] * 6

    def test_swe_qa_pro_counts_a_crash_and_tries_it_again(self, bench, model, head_folder, tmp_path):
        model.reset(["cat cart.py", "ls", Turn("It adds one.")])
        refusal = JSONResponse({"error": {"message": f"bad key {SECRET}"}}, 500)
        model.override = lambda seen: refusal if "Where" in task_of(seen.body) and seen.outputs() else None
        tens = json.dumps(dict.fromkeys(["correctness", "completeness", "relevance", "clarity", "reasoning"], 10))
        # At its own threshold, this random head leaves gaps that are too short to pay for their markers.
        with answering(lambda _: "no JSON") as judge, serving(head_folder, tmp_path / "db", budget=0.3) as server:
            options = ["swe-qa-pro", f"judge.url={judge.url}", "judge.model=m"]
            served = bench(*options, heads=[server.url])[server.url]
            assert (served["tasks"], served["crashed"], served["unscored"], served["score"]) == (2, 1, 1, 1)
            assert not any(SECRET in path.read_text() for path in tmp_path.rglob("*.json"))
            model.reset(model.script)
            judge.script = lambda _: tens
            served = bench(*options, heads=[server.url])[server.url]
        assert (served["crashed"], served["score"], served["pruned_outputs"], len(model.seen)) == (0, 10, 2, 6)

    def test_oolong_stops_at_its_budget_and_goes_on_as_a_job(self, bench, options, model, files):
        model.reset(["cat data.txt", "wc -l data.txt", Turn("Answer: 200")])
        with pytest.raises(UserError, match="raise token_budget"):
            bench("oolong", "token_budget=1", baselines=["truncation"])
        assert len(model.seen) == 1
        more = [f"data={files['oolong']}", "--no-head", "--baseline=truncation", "mlflow.experiment=bench"]
        printed = run("ray", "job", "submit", "--", "jobs/bench.py", "oolong", *options, *more)
        assert "oolong, 2 of 2 tasks" in printed
        shown = model.seen[2].outputs()[0]
        assert bench_tasks.REVIEWS[:4000] in shown and bench_tasks.REVIEWS[-2000:] in shown and len(shown) < 6100
        client = connect(None)
        [logged] = client.search_runs([client.get_experiment_by_name("bench").experiment_id])
        assert logged.data.metrics["truncation/score"] == pytest.approx(50)
        assert logged.data.metrics["truncation/prompt_tokens_change"] < -0.1

    def test_swe_bench_writes_predictions_and_reads_the_report(self, bench, model, head_folder, tmp_path, capsys):
        submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"
        model.reset(["cat cart.py", "sed -i 's/ + 1$//' cart.py", submit])
        too_long = JSONResponse({"error": {"message": "This model's maximum context length is 9 tokens"}}, 400)
        model.override = lambda seen: too_long if "empty" in task_of(seen.body) else None
        replace(SavedHead.load(head_folder), trained_on=(task_digest("owner__shop-1"),)).save(head := tmp_path / "head")
        rows = bench("swe-bench", heads=[head])
        assert [(row["unscored"], row["unanswered"], row["crashed"]) for row in rows.values()] == [(2, 1, 0)] * 2
        printed = capsys.readouterr().err
        assert "was trained on 1 of these 2 tasks, such as owner__shop-1" in printed

        reports = []
        for path, resolved in zip(
            re.findall(r"--dataset_name SWE-bench/SWE-bench_Verified --predictions_path (\S+)", printed),
            ([], ["owner__shop-0"]),
            strict=True,
        ):
            first, second = (predictions := json.loads(Path(path).read_text())).values()
            assert ("+    return sum(prices)\n" in first["model_patch"], second["model_patch"]) == (True, "")
            report = {
                "submitted_ids": list(predictions),
                "resolved_ids": resolved,
                "empty_patch_ids": ["owner__shop-1"],
            }
            reports.append(tmp_path / f"{first['model_name_or_path']}.raypruner.json")
            reports[-1].write_text(json.dumps(report, indent=4))
        rows = bench("swe-bench", f"reports=[{reports[0]},{reports[1]}]", heads=[head])
        assert [row["score"] for row in rows.values()] == [0, 50]
