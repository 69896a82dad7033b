"""Usage in logs, the branches of pi, opencode and Gemini CLI, and records in other shapes."""

import json

import pytest

from log_examples import (
    STEPS,
    anthropic,
    atif,
    blocks,
    claude_code,
    codex,
    gemini_cli,
    langchain,
    openai_chat,
    opencode,
    pi,
    responses,
)
from raypruner.logs.reading import read_runs
from raypruner.logs.records import StepRecord
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.usage import Usage

BILLED = Usage(input=5, cache_read=100, output=9)
CHAT = {"prompt_tokens": 105, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 100}}


@pytest.fixture
def runs_of(tmp_path):
    def read(log):
        (tmp_path / "log").write_text(
            "".join(json.dumps(line) + "\n" for line in (log if isinstance(log, list) else [log]))
        )
        return list(read_runs([str(tmp_path / "log")]))

    return read


def billed(value, is_turn, **fields):
    """Add the fields to every object that is a turn of the model."""
    if isinstance(value, list):
        return [billed(item, is_turn, **fields) for item in value]
    if not isinstance(value, dict):
        return value
    return value | fields if is_turn(value) else {key: billed(item, is_turn, **fields) for key, item in value.items()}


def is_assistant(item):
    return item.get("role") == "assistant"


def codex_with_counts():
    lines, total = [{"type": "turn_context", "payload": {"model": "m"}}], 0
    for line in [*codex(), None]:
        payload = line["payload"] if line else {"type": "reasoning"}
        if payload.get("type") == "reasoning" or is_assistant(payload):  # the turn before has ended
            last = {"input_tokens": 105, "cached_input_tokens": 100, "output_tokens": 9}
            info = {"total_token_usage": {"input_tokens": (total := total + 105)}, "last_token_usage": last}
            lines += [{"type": "event_msg", "payload": {"type": "token_count", "info": info}}] * 2
        lines += [line] if line else []
    return lines


LOGS = {
    "plain": lambda: billed(openai_chat(), is_assistant, model="m", usage={"input": 5, "cache_read": 100, "output": 9}),
    "mini": lambda: billed(openai_chat(), is_assistant, extra={"response": {"model": "m", "usage": CHAT}}),
    "claude-code": lambda: billed(
        claude_code(),
        is_assistant,
        model="m",
        usage={"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 9},
    ),
    "codex": codex_with_counts,
    "atif": lambda: billed(
        atif(),
        lambda step: step.get("source") == "agent",
        model_name="m",
        metrics={"prompt_tokens": 105, "cached_tokens": 100, "completion_tokens": 9},
    ),
    "opencode": lambda: billed(
        opencode(), is_assistant, modelID="m", tokens={"total": 114, "input": 5, "output": 6, "cache": {"read": 100}}
    ),
    "pi": lambda: billed(pi(), is_assistant, model="m", usage={"input": 5, "cacheRead": 100, "output": 9}),
    "gemini-cli": lambda: billed(
        gemini_cli(),
        lambda message: message.get("type") == "gemini",
        model="m",
        tokens={"input": 105, "cached": 100, "output": 6, "thoughts": 3, "total": 114},
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_each_billed_turn_has_its_usage_once(runs_of, name):
    (run,) = runs_of(LOGS[name]())
    assert [(message.usage, message.model) for message in run.messages if message.usage] == [(BILLED, "m")] * 4


def test_pis_branches_and_compactions_start_runs_that_are_not_billed_again(runs_of):
    log = LOGS["pi"]()
    turn, result = log[-3:-1]
    log += [{**turn, "id": "b1", "parentId": "e2"}, {**result, "id": "b2", "parentId": "b1"}]
    log += [{"type": "compaction", "id": "b3", "parentId": "b2", "summary": "So far.", "firstKeptEntryId": "b1"}]
    log += [{**turn, "id": "b4", "parentId": "b3"}, {**result, "id": "b5", "parentId": "b4"}]
    runs = runs_of(log)
    assert [[len(step.history) for _, step in run.steps()] for run in runs] == [[1, 3, 3, 6], [3], [3]]
    assert [sum(bool(message.usage) for message in run.messages) for run in runs] == [4, 1, 1]
    assert runs[2].messages[0].content.endswith("So far.")
    assert {run.repo for run in runs} == {"parser"}


def test_opencodes_errors_unfinished_calls_and_compaction(runs_of):
    log = opencode()
    failed, running = (part["state"] for part in log["messages"][2]["parts"][2:])
    failed.update(status="error", error="No such file.")
    running.update(status="running")
    del failed["output"], running["output"]
    log["messages"].insert(3, {"info": {"role": "user"}, "parts": [{"type": "compaction"}]})
    outputs = [[step.output for _, step in run.steps()] for run in runs_of(log)]
    assert outputs == [[STEPS[0][2], "No such file."], [STEPS[3][2]]]


def test_gemini_clis_updates_errors_and_rewinds(runs_of):
    user, _, first, _, third, _ = gemini_cli()["messages"]
    failed = {**third["toolCalls"][0], "result": [{"functionResponse": {"response": {"error": "Denied."}}}]}
    log = [user, {**first, "toolCalls": []}, first, third, {"$rewindTo": third["id"]}, {**third, "toolCalls": [failed]}]
    outputs = [[step.output for _, step in run.steps()] for run in runs_of(log)]
    assert outputs == [[STEPS[0][2], STEPS[3][2]], ["Denied."]]


@pytest.mark.parametrize("history", [anthropic()["messages"], langchain(), responses()])
@pytest.mark.parametrize("arguments", ["arguments", "input", "args"])
def test_records_take_the_shapes_of_other_libraries(history, arguments):
    record = {"history": history, "tool_call": {"name": "bash", arguments: {"command": "ls"}}, "tool_response": "a"}
    expected = Step.from_dict({**record, "history": openai_chat()[1:]})
    assert expected.call == Call("bash", {"command": "ls"})
    assert Step.from_dict(record) == expected
    assert StepRecord.model_validate({**record, "history": json.dumps(history)}).step() == expected


def test_one_message_in_another_shape():
    call = {"id": "c", "name": "bash", "args": {"command": "ls"}}
    use = {"type": "tool_use", "id": "c", "name": "bash", "input": {"command": "ls"}}
    expected = Message("assistant", "Look.", (Call("bash", {"command": "ls"}),))
    assert Message.from_dict({"role": "assistant", "content": [*blocks("Look."), use]}) == expected
    assert Message.from_dict({"type": "ai", "content": [*blocks("Look."), use], "tool_calls": [call]}) == expected
    assert Message.from_dict(anthropic()["messages"][2]) == Message("tool", STEPS[0][2])
