"""Secrets stay out of MLflow, and files that hold prompt text are their owner's alone."""

import json
import os

import pytest

import log_examples as logs
from endpoint import answering
from examples import corpus, step, write_jsonl
from raypruner.bench.episode import Result
from raypruner.bench.results import Arm, Results
from raypruner.bench.tasks import Task
from raypruner.evaluation.page import Shown, outputs_page
from raypruner.logs.step import Step
from raypruner.tracking.connection import TrackingSettings, connect
from raypruner.tracking.runs import DESCRIPTION_TAG, RunRecord, TrackedRun, flat_parameters
from raypruner.training.corpus import read_corpus
from raypruner.training.settings import SplitSettings
from services import call

SECRET = "Zq8" + "x7Kp" * 8


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """It holds other things, so its own permissions protect nothing."""
    (folder := tmp_path / "home").mkdir()
    (folder / "notes").touch()
    monkeypatch.setenv("RAYPRUNER_HOME", str(folder))
    before = os.umask(0o022)
    yield folder
    os.umask(before)


def readable_by_others(*paths):
    assert paths
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def holding(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_a_page_hides_secrets_wherever_they_are_and_before_it_shortens_a_text():
    key = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n"
    record = {
        "history": [{"role": "user", "content": "word " * 75 + f"ghp_{SECRET}"}],
        "thought": f"I use https://me:{SECRET}@example.com",
        "tool_call": {"name": "login", "arguments": {"user": "me", "password": SECRET}},
        "tool_response": f"{key}DB_PASSWORD={SECRET}\nplain line\n",
        "next_turn": [{"role": "assistant", "content": f"curl -H 'Authorization: Bearer {SECRET}'"}],
    }
    page = outputs_page("title", "", [Shown(Step.from_dict(record), [True] * 5, note=f"token={SECRET}")])
    assert SECRET[:8] not in page
    assert (page.count("line kept"), "plain line" in page, "login: me" in page) == (5, True, True)
    assert "cat parser.py" in outputs_page("title", "", [Shown(step(), [True] * 40)])


def test_colour_codes_do_not_disguise_a_secret():
    found = f"\x1b[35m.env\x1b[m\x1b[K:\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K={SECRET}\n\x1b[0m"
    assert ".env:API_KEY=[REDACTED]<" in outputs_page("title", "", [Shown(step(found), [True] * 2)])


def test_eval_sends_mlflow_no_secret_and_its_pages_are_private(home, tmp_path):
    records = corpus(2)
    records[0]["tool_response"] = records[0]["tool_response"].replace("gamma", f"API_KEY={SECRET}")
    options = "--no-head", "--baseline=truncation", "guards.min_chars=0", "--budget=0.5"
    assert call("eval", write_jsonl(tmp_path / "steps.jsonl", records), *options) == 0
    assert holding(SECRET, home) == []
    assert readable_by_others(*holding("API_KEY=[REDACTED]", home)) == []


def test_parameters_tags_and_names_reach_mlflow_without_secrets(home):
    parameters = flat_parameters({"extra": {"api_key": SECRET, "max_tokens": 7}, "url": f"http://h/?token={SECRET}"})
    tags = {"failure": f"401 for sk-{SECRET}", DESCRIPTION_TAG: f"serve postgresql://me:{SECRET}@db"}
    record = RunRecord(name=f"sk-{SECRET}", parameters=parameters, tags=tags)
    assert TrackedRun(TrackingSettings(), record).finish()
    assert connect(None).get_run(record.run_id).data.params["extra.max_tokens"] == "7"
    assert holding(SECRET, home) == []


def test_labels_their_page_and_an_llms_answers_are_private(home, tmp_path):
    folder, out, page = logs.write_logs(tmp_path / "logs", runs=1), tmp_path / "labels.jsonl", tmp_path / "page.html"
    answer = json.dumps({"reasoning": "Quoted.", "keep": [{"first": 2, "last": 3}], "confidence": "confident"})
    with answering(lambda prompt: answer) as server:
        assert call("label", folder, "--out", out, "--page", page, f"llm.url={server.url}", "llm.model=m") == 0
    assert readable_by_others(out, page) == readable_by_others(*holding("Quoted.", home)) == []


def test_shards_and_trajectories_are_private(tmp_path):
    found = read_corpus(str(write_jsonl(tmp_path / "steps.jsonl", corpus())), None, SplitSettings())
    assert readable_by_others(*found.shards.write(tmp_path / "shards", 8)) == []
    arm, task = Arm("none", "none"), Task("one", "What does it do?")
    Results(tmp_path / "bench", [arm], [task]).save(arm, task, Result(status="Submitted"), {"messages": []})
    assert readable_by_others(*(tmp_path / "bench").rglob("*.json")) == []
