"""`raypruner replay`: bills worked out by hand, and what the proxy really sends."""

import json
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pytest

from examples import listing, write_jsonl
from gateways import Agent, serving
from raypruner.evaluation import replay_report
from raypruner.evaluation.replay import BillSettings, Prompt, Replay, masked, pruned, rewritten, summarise
from raypruner.logs.reading import read_runs
from raypruner.logs.run import Run
from raypruner.logs.step import Call, Message
from raypruner.logs.usage import Usage
from raypruner.pruning.policy import Policy, PolicySettings
from raypruner.pruning.pruner import Pruned
from raypruner.text.lines import split_lines
from raypruner.text.markers import render
from services import call
from upstream import ScriptedUpstream

EVERYDAY = Path(__file__).parents[3] / "shared" / "everyday" / "train-runs.jsonl.gz"
LINES = [f"value_{number:03} = compute_something(argument_{number:03})\n" for number in range(100)]
SOURCE = "".join(LINES)
# A plain token costs 1, and the cache never misses by chance.
EXACT = BillSettings.model_validate(
    {
        "prices": {"input": 1e6, "read": 0.1, "output": 5e6},
        "cache": {"misses": False, "min_tokens": 0, "step_tokens": 1},
    }
)
CLAUDE, GPT = "claude-sonnet-4-6", "gpt-5.4"


def run_of(*turns, model=CLAUDE):
    """Each turn is a command and its output. The bill is a token for a character, and 10,000 that the log omits."""
    messages = [Message("user", "Fix it.")]
    for number, (command, output) in enumerate([*turns, ("done", None)]):
        usage = Usage(input=10_000 + sum(len(one.text()) for one in messages), cache_read=0, cache_write=0, output=10)
        calls = (Call("bash", {"command": command}, f"call_{number}"),)
        messages.append(Message("assistant", "", calls, usage=usage, model=model))
        if output is not None:
            messages.append(Message("tool", output, call_id=f"call_{number}"))
    return Run(tuple(messages))


def first_lines(step):
    lines = split_lines(step.output)
    return Pruned(render(lines, [number < 10 for number in range(len(lines))]), list(range(1, 11)), [])


def measure(run, timing="arrival", settings=EXACT):
    replay = Replay(run, settings)
    policy = Policy(PolicySettings(timing=timing), lambda step: None if step.output == SOURCE else "short")
    return replay.measure(pruned(replay, policy, first_lines))


def shortened(run, text):
    """The run's first output is replaced on arrival."""
    replay = Replay(run, EXACT)
    return replay.measure(Prompt({2: text} if turn.start > 2 else {}) for turn in replay.turns)


@pytest.mark.parametrize(("model", "write"), [(CLAUDE, 1.25), (GPT, 1), ("gpt-5.6", 1.25)])
def test_the_bill_follows_the_cache_and_not_the_logged_split(model, write):
    totals = Replay(run_of(("cat", SOURCE), ("ls", "a"), model=model), EXACT).unpruned
    first, second, third = 10_007, 10_010 + len(SOURCE), 10_013 + len(SOURCE)
    assert totals["prompt_tokens"] == pytest.approx(first + second + third)
    assert totals["cost"] == pytest.approx(write * third + 0.1 * (first + second) + 3 * 50, abs=1)
    assert totals["logged_cost"] == pytest.approx(first + second + third + 3 * 50)


def test_text_cut_on_arrival_saves_one_write_and_every_later_read():
    totals = shortened(run_of(("cat", SOURCE), ("ls", "a"), ("pwd", "b")), SOURCE[:-1000])
    assert totals["unpruned_cost"] - totals["cost"] == pytest.approx(1000 * (1.25 + 0.1 + 0.1))
    assert (totals["rereads"], totals["dearer_runs"]) == (0, False)


def test_a_reread_costs_one_more_turn_and_the_hidden_text_from_then_on():
    hidden, kept = len(SOURCE) - len(LINES[0]), LINES[0]
    run = run_of(("cat", SOURCE), (LINES[50] + LINES[51], "a"), (LINES[70], "b"))
    totals = shortened(run, kept)
    assert (totals["rereads"], totals["uses"], totals["uses_kept"]) == (1, 3, 0)
    # The extra request reads the pruned prompt. The call is written once, as output and as prompt, and read twice.
    extra = 0.1 * (10_010 + len(SOURCE) - hidden) + 100 * (5 + 1.25 + 0.2)
    assert totals["cost"] - totals["unpruned_cost"] == pytest.approx(extra)
    assert (totals["dearer_runs"], totals["much_dearer_runs"]) == (True, True)


@pytest.mark.parametrize(
    ("turns", "uses", "kept"),
    [
        ([(LINES[3], "a")], 1, 1),
        ([(LINES[50], "a"), (LINES[50], "b")], 1, 0),  # the second time, its own message holds the line
        ([("pytest", f"a.py:50: in f: {LINES[50]}"), (LINES[50], "a")], 1, 1),  # another output has it
        ([("value_500 = compute_something(argument_500)", "a")], 0, 0),  # it was never in the prompt
    ],
)
def test_a_use_is_lost_only_if_the_line_is_nowhere_in_the_prompt(turns, uses, kept):
    totals = measure(run_of(("cat a.py", SOURCE), *turns))
    assert (totals["uses"], totals["uses_kept"], totals["rereads"]) == (uses, kept, uses - kept)


def test_a_line_that_the_agent_wrote_first_is_no_use():
    assert measure(run_of((LINES[50], "written"), ("cat a.py", SOURCE), (LINES[50], "a")))["uses"] == 0


def test_the_next_message_counts_only_on_arrival():
    run = run_of(("cat a.py", SOURCE), (LINES[50], "a"), (LINES[60], "b"), model=GPT)
    assert [measure(run, timing)["uses"] for timing in ("arrival", "next_turn")] == [2, 1]


def test_pruning_after_the_first_reading_pays_for_a_missed_cache():
    run = run_of(("cat a.py", SOURCE), ("ls", "a"), model=GPT)
    arrival, later = (measure(run, timing) for timing in ("arrival", "next_turn"))
    assert arrival["cost"] < arrival["unpruned_cost"] < later["cost"]


def test_a_rewriting_tool_is_judged_by_the_text_that_it_sends():
    replay = Replay(run_of(("cat a.py", SOURCE), (LINES[1] + LINES[50], "a")), EXACT)
    prompts = rewritten(replay, lambda messages, frozen, _: {2: json.dumps(LINES[:5])} if frozen == 1 else {})
    assert summarise([replay.measure(prompts)])["use_recall"] == 0.5


def test_masking_loses_the_uses_of_what_it_has_blanked():
    replay = Replay(run_of(("cat", SOURCE), ("ls", "a"), ("ls", "b"), (LINES[0], "c")), EXACT)
    assert [replay.measure(masked(replay, keeps))["uses_kept"] for keeps in (2, 3)] == [0, 1]


def test_a_run_that_was_never_billed_a_cached_token_is_modelled_without_a_cache():
    totals = Replay(run_of(*[("cat", SOURCE)] * 5), BillSettings(prices=EXACT.prices)).unpruned
    assert totals["cost"] == pytest.approx(totals["logged_cost"])


def test_turns_copied_from_another_run_are_not_billed_twice():
    run = run_of(("cat", SOURCE), ("ls", "a"))
    assert Replay(replace(run, inherited=5), EXACT).unpruned["prompt_tokens"] == pytest.approx(10_013 + len(SOURCE))


@pytest.mark.skipif(not EVERYDAY.exists(), reason="needs the everyday runs")
def test_the_modelled_bill_is_near_the_logged_one_on_real_runs():
    totals = summarise(Replay(run).unpruned for run in islice(read_runs([str(EVERYDAY)]), 40))
    assert totals["modelled_over_logged"] == pytest.approx(1, abs=0.12)


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setattr(replay_report, "publish", lambda *_: None)  # MLflow takes seconds to start

    def run(*arguments):
        assert call("replay", *arguments, "--json") == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("timing", ["next_turn", "arrival"])
def test_replay_counts_what_the_proxy_sends(printed, head_folder, tmp_path, timing):
    """The head has a short context, which does not see that the proxy's history is pruned."""
    description = json.loads((head_folder / "head.json").read_text())
    (head := tmp_path / "head").mkdir()
    (head / "head.json").write_text(json.dumps(description | {"context": {"mode": "short"}}))
    (head / "head.safetensors").write_bytes((head_folder / "head.safetensors").read_bytes())
    agent = Agent().add(listing(100, seed=1)).add(listing(100, seed=2)).add("done")
    agent.items.append({"role": "assistant", "content": "Fixed."})
    log = write_jsonl(tmp_path / "run.jsonl", [agent.body()])
    row = printed(log, "--head", head, f"timing={timing}", "budget=0.4")["pruners"][str(head)]

    items, settings = agent.items, {"timing": timing, "budget": 0.4}
    with ScriptedUpstream() as upstream, serving(head, tmp_path / "db", upstream=upstream.url, **settings) as proxy:
        for end in range(1, len(items), 2):
            agent.items = items[:end]
            agent.send(proxy)
    removed = sum(
        len(a) - len(b) for seen in upstream.seen for a, b in zip(agent.outputs, seen.outputs(), strict=False)
    )
    assert row["unpruned_prompt_tokens"] - row["prompt_tokens"] == pytest.approx(removed / 3.4, rel=0.05)
    assert (row["pruned_outputs"], row["prompt_tokens_saved"] > 0.2) == (2, True)


def claude_code_log(path):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 9000, "output_tokens": 50}
    answer = {"role": "assistant", "model": "claude-opus-5-5", "usage": usage}
    later = usage | {"cache_read_input_tokens": 9000, "cache_creation_input_tokens": 2000}
    messages = [
        {"role": "user", "content": "Fix it."},
        answer | {"id": "a", "content": [{"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": SOURCE}]},
        answer | {"id": "b", "content": [{"type": "text", "text": "Done."}], "usage": later},
    ]
    path.parent.mkdir(parents=True)
    write_jsonl(
        path,
        [
            {
                "type": one["role"],
                "sessionId": "s",
                "uuid": str(n),
                "parentUuid": str(n - 1) if n else None,
                "message": one,
            }
            for n, one in enumerate(messages)
        ],
    )


def codex_log(path):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
        {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": '{"cmd": "ls"}'},
        {"type": "function_call_output", "call_id": "1", "output": SOURCE},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    usage = {"input_tokens": 9000, "cached_input_tokens": 7000, "output_tokens": 20}
    info = {"last_token_usage": usage, "total_token_usage": usage}
    billed = {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
    opening = [{"type": "session_meta", "payload": {"id": "s"}}, {"type": "turn_context", "payload": {"model": GPT}}]
    path.parent.mkdir(parents=True)
    write_jsonl(path, [*opening, *({"type": "response_item", "payload": item} for item in items), billed])


def test_with_no_path_it_finds_the_users_own_logs(printed, tmp_path, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "elsewhere"))
    assert call("replay", "--no-head") == 1
    assert capsys.readouterr().err.startswith("error: found no logs in")
    claude_code_log(tmp_path / ".claude" / "projects" / "-home-app" / "s.jsonl")
    codex_log(tmp_path / "elsewhere" / "sessions" / "2027" / "01" / "02" / "rollout-s.jsonl")
    found = printed("--no-head", "--baseline=truncation")
    assert list(found["providers"]) == ["Anthropic", "OpenAI"]
    logged = (6 * 4 + 11_000 * 5 + 9000 * 0.2 + 100 * 20) / 1e6
    assert found["providers"]["Anthropic"]["none"]["logged_cost"] == pytest.approx(logged)
    assert found["pruners"]["truncation"]["cost_saved"] > 0
    assert call("replay", "--no-head") == 0
    assert "the modelled bill is $0.06 and the logged one $0.06" in capsys.readouterr().out


@pytest.mark.skipif(not find_spec("headroom"), reason="needs headroom-ai")
def test_headroom_rewrites_a_table_offline(tmp_path):
    """It runs in a process of its own, since it is set up through the environment. Any connection ends it."""
    rows = json.dumps([{"id": number, "status": "ok", "region": "north"} for number in range(300)], indent=1)
    agent = Agent().add(rows, "curl localhost/items").add("done")
    log = write_jsonl(tmp_path / "run.jsonl", [agent.body()])
    script = (
        "import os, sys; network = ('socket.getaddrinfo', 'socket.connect');"
        "sys.addaudithook(lambda event, _: event in network and os._exit(9));"
        "from raypruner.evaluation.replay import ReplaySettings;"
        "from raypruner.evaluation.replay_report import replay_logs;"
        "print(replay_logs(sys.argv[1:], ReplaySettings(model='gpt-5.6'), [], ['headroom'], None)"
        ".pruners['headroom']['cost_saved'])"
    )
    home = {"HOME": str(tmp_path), "PYTHONPATH": ":".join(sys.path)}
    assert float(subprocess.check_output([sys.executable, "-c", script, log], env=home)) > 0.2
