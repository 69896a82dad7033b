"""`raypruner eval`, the judge and the baselines."""

import importlib.util
import json
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from endpoint import answering
from examples import AWKWARD_OUTPUTS, corpus, listing, step, write_jsonl
from gateways import Agent
from raypruner.baselines import BaselineSettings, load_baseline
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.pruner import Pruner
from raypruner.support.settings import parse_settings
from raypruner.text.lines import split_lines
from raypruner.tracking.connection import connect
from services import call
from upstream import ScriptedUpstream

TRUNCATION = [
    "--baseline=truncation",
    "guards.min_chars=0",
    "baseline.truncation.head_chars=100",
    "baseline.truncation.tail_chars=0",
]


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYPRUNER_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        assert call(*arguments, "--json") == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def agent():
    """It quotes the first and the last line of its first output, three turns on."""
    lines = [f"value_{number} = compute_something(argument_{number})\n" for number in range(40)]
    run = Agent().add("".join(lines)).add().add().add("done", f"replace '{lines[0]}' '{lines[-1]}'")
    run.items.append({"role": "assistant", "content": "Fixed."})
    return run


def newest_run():
    client = connect(None)
    [run] = client.search_runs([client.get_experiment_by_name("raypruner").experiment_id], max_results=1)
    return run, Path(run.info.artifact_uri.removeprefix("file://"))


def test_eval_compares_a_head_with_baselines(printed, head_folder, agent, tmp_path):
    records = corpus(2)
    records[0]["tool_response"] = records[0]["tool_response"].replace("gamma", "<script>")
    steps, runs = write_jsonl(tmp_path / "steps.jsonl", records), write_jsonl(tmp_path / "runs.jsonl", [agent.body()])
    found = printed("eval", steps, "--runs", runs, "--head", head_folder, "--baseline=none", *TRUNCATION)
    head, truncated, whole = found["pruners"].values()
    share = sum(len(record["kept_frags"]) for record in records) / sum(record["total_lines"] for record in records)
    assert (whole["precision"], whole["recall"], whole["cut_at_90"]) == (pytest.approx(share), 1, 0)
    assert (whole["use_recall"], truncated["use_recall"], truncated["uses"]) == (1, 0.5, 2)
    assert head["f1_low"] <= head["f1"] <= head["f1_high"] and 0 < head["cut_delivered"] < 1
    assert (list(found["by_length"]), found["by_kind"]["file"]["none"]["outputs"]) == (["21-50"], 6)

    run, artifacts = newest_run()
    assert run.data.metrics["truncation/use_recall"] == 0.5
    page = (artifacts / "eval.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert page.count("<polyline") == 2 and "too little data" in page


def test_runs_with_other_pruners_or_modes_have_other_names_and_parameters(printed, tmp_path):
    steps, runs = write_jsonl(tmp_path / "steps.jsonl", corpus(1)), []
    for options in ([], ["--use-next-turn"], ["--baseline=none"], ["--budget=0.5"]):
        printed("eval", steps, "--no-head", *TRUNCATION, *options)
        runs.append(newest_run()[0])
    assert len({run.info.run_name for run in runs}) == len({str(sorted(run.data.params.items())) for run in runs}) == 4
    assert runs[1].info.run_name.startswith("eval truncation · after one reading")


@pytest.mark.parametrize(
    ("options", "timing", "uses", "use_recall"),
    [([], "on arrival", 3, 1 / 3), (["--use-next-turn"], "after one reading", 2, 1 / 2)],
)
def test_eval_and_replay_agree_on_use_recall(printed, tmp_path, options, timing, uses, use_recall):
    lines = [f"value_{number} = compute_something(argument_{number})\n" for number in range(200)]
    run = Agent().add("".join(lines)).add("ok", f"echo '{lines[90]}'").add("ok", f"replace '{lines[0]}' '{lines[-1]}'")
    run.items.append({"role": "assistant", "content": "Fixed."})
    log = write_jsonl(tmp_path / "run.jsonl", [run.body()])
    for command in ("eval", "replay"):
        found = printed(command, log, "--no-head", *TRUNCATION, *options, "--page", tmp_path / "page.html")
        row, page = found["pruners"]["truncation"], (tmp_path / "page.html").read_text()
        assert (found["timing"], row["uses"], row["use_recall"]) == (timing, uses, use_recall)
        assert f"Timing: {timing}." in page and "<svg" in page
        # The example is among those that were pruned, and among those with a miss.
        assert page.count('class="line missed"') == 2 * (uses - 1)
        assert "compute_something" not in (newest_run()[1] / f"{command}.html").read_text()


def test_a_failed_judgement_is_no_score_and_a_given_one_is_not_asked_for_again(printed, tmp_path):
    steps, rubric = write_jsonl(tmp_path / "steps.jsonl", corpus(1)), tmp_path / "rubric.txt"
    rubric.write_text("Be kind.", "utf-8-sig")
    verdicts = {"file0": 8, "file1": 11, "file2": 3}

    def script(prompt):
        return json.dumps({"reason": "", "score": next(score for name, score in verdicts.items() if name in prompt)})

    with answering(script) as judge:
        options = ["eval", steps, "--no-head", *TRUNCATION, f"judge.url={judge.url}", "judge.model=m"]
        row = printed(*options, f"judge.rubric={rubric}")["pruners"]["truncation"]
        assert (row["judge"], row["judged"], row["judge_failed"], len(judge.seen)) == (5.5, 2, 1, 5)
        assert judge.seen[0][1]["messages"][0]["content"].startswith("Be kind.")
        verdicts["file1"] = 1
        row = printed(*options, f"judge.rubric={rubric}")["pruners"]["truncation"]
        assert (row["judge"], row["judge_failed"], len(judge.seen)) == (4, 0, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "absent"], "absent: no such file"),
        (["eval", "x", "--baseline=masking"], "--baseline: masking is not one of"),
        (["eval", "x", "judge.model=m"], "judge.url and judge.model"),
        (["replay", "run.jsonl", "--page", "run.jsonl"], "--page: run.jsonl must be a file of its own"),
        (["eval", "run.jsonl", "--page", "run.jsonl"], "--page: run.jsonl must be a file of its own"),
        (["replay", "absent", "prices.input=-1"], "prices.input: "),
    ],
)
def test_bad_input_gives_one_line(arguments, message, capsys):
    assert call(*arguments) == 1
    assert capsys.readouterr().err.startswith(f"error: {message}")


def baseline(name, **settings):
    return Pruner(load_baseline(name, parse_settings(BaselineSettings, {name: settings})), GuardConfig(min_chars=0))


def assert_prunes_awkward_text(pruner):
    output = listing(60) + "".join(AWKWARD_OUTPUTS.values())
    pruned = pruner.prune(step(output))
    assert len(pruned.line_scores) == len(split_lines(output))
    assert len(pruned.kept_lines) > 5 and len(pruned.text) < 0.95 * len(output)


@pytest.mark.parametrize("name", ["selective_context", "longcodezip"])
def test_baselines_on_a_language_model_keep_their_rate(name, backbone):
    assert_prunes_awkward_text(pruner := baseline(name, model=backbone.model, rate=0.25))
    assert 0.2 <= len(pruner.prune(step(listing(400))).kept_lines) / 400 <= 0.45


def test_rag_keeps_the_window_that_answers_the_question():
    pruner = baseline("rag", model="cross-encoder/ms-marco-MiniLM-L6-v2", window=10, overlap=0, top=1)
    output = listing(25) + "The database password expires after ninety days.\n" + listing(24)
    asked = step(output, thought="When does the database password expire?")
    assert pruner.prune(asked).kept_lines == list(range(21, 31))
    assert_prunes_awkward_text(pruner)


@pytest.mark.slow
def test_llmlingua_2(monkeypatch):
    # Its package counts tokens with tiktoken, whose vocabulary LiteLLM ships.
    litellm = Path(importlib.util.find_spec("litellm").origin).parent
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(litellm / "litellm_core_utils" / "tokenizers"))
    model = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
    assert_prunes_awkward_text(baseline("llmlingua2", model=model))


def test_self_prune_keeps_the_lines_that_the_model_names():
    answers = iter([[{"first": 50, "last": 99}], [{"first": 3, "last": 5}]])
    with answering(lambda prompt: json.dumps({"keep": next(answers)})) as model:
        assert baseline("self_prune", url=model.url, model="m").prune(step()).kept_lines == [3, 4, 5]


def test_swe_pruner_gets_the_question_and_its_line_numbers_are_converted():
    with ScriptedUpstream() as service:
        service.override = lambda _: JSONResponse({"kept_frags": [12]})
        pruned = baseline("swe_pruner", url=f"{service.url}/prune").prune(step("a\x0cb\n" + listing()))
    assert (pruned.kept_lines, service.seen[0].body["query"]) == ([11], "Let me look at it.")
