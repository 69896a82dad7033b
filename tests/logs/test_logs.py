"""Reading agents' logs."""

import gzip
import json
import os
import threading
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import huggingface_hub.constants
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import log_examples as logs
import services
from examples import corpus, write_jsonl
from log_examples import DONE, FORMATS, STEPS, TASK, log_text
from raypruner.logs.chat import text_of, to_messages
from raypruner.logs.reading import read_runs, step_lines
from raypruner.logs.records import StepRecord
from raypruner.logs.task import task_statement
from raypruner.logs.text_calls import with_text_calls
from raypruner.support.errors import UserError

SHARED = Path(__file__).parents[3] / "shared"


def steps_of(*paths):
    return [step for run in read_runs(list(map(str, paths))) for _, step in run.steps()]


def brief(steps):
    return sorted((step.thought.strip(), step.call.arguments["command"], step.output) for step in steps)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_steps(tmp_path, name):
    steps = steps_of(write(tmp_path / "log", log_text(name)))
    assert brief(steps) == sorted(STEPS)
    assert {(task_statement(step), step.call.name) for step in steps} == {(TASK, "bash")}
    assert steps[-1].reply.content == DONE
    assert "pytest -q" not in steps[-1].thought and steps[-2].reply.calls[0] == steps[-1].call


def with_nulls(value):
    if isinstance(value, list):
        return list(map(with_nulls, value))
    if not isinstance(value, dict):
        return value
    absent = ("tool_calls", "function_call", "tool_call_id", "content", "extra", "message", "history", "tool_response")
    return {
        **dict.fromkeys(absent),
        **{k: v if k in ("input", "arguments", "args") else with_nulls(v) for k, v in value.items()},
    }


def in_blocks(value):
    if isinstance(value, list):
        return list(map(in_blocks, value))
    if not isinstance(value, dict):
        return value
    return {k: logs.blocks(v) if k == "content" and isinstance(v, str) else in_blocks(v) for k, v in value.items()}


@pytest.mark.parametrize("name", FORMATS)
def test_the_way_of_saving_changes_nothing(tmp_path, capsys, name):
    text = log_text(name)
    expected = steps_of(write(tmp_path / "clean.json", text))
    for file, content in {
        "windows.json": "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"),
        "packed.gz": gzip.compress(text.encode()),
        "packed.zst": pyarrow.compress(text.encode(), "zstd", asbytes=True),
        "nulls.json": log_text(name, with_nulls),
        "blocks.json": log_text(name, in_blocks),
    }.items():
        assert steps_of(write(tmp_path / file, content)) == expected, file
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_off_log_gives_its_complete_steps_and_a_message(tmp_path, capsys, name):
    data, counts = log_text(name).encode(), []
    for end in [*range(40, len(data) - 3, 61), data.index("日".encode()) + 1]:
        with suppress(UserError):
            steps = brief(steps_of(write(tmp_path / "cut", data[:end])))
            assert set(steps) <= set(STEPS)
            assert "cut off" in capsys.readouterr().err or data[:end].endswith((b"}", b"\n"))
            counts.append(len(steps))
    assert counts[:-1] == sorted(counts[:-1]) and {1, 3} <= set(counts)


def test_a_cut_off_gzip_stream_gives_its_complete_steps(tmp_path, capsys):
    packed = gzip.compress(json.dumps(logs.openai_chat()).encode(), compresslevel=0)
    assert brief(steps_of(write(tmp_path / "log.gz", packed[: packed.index(b"1 failed")]))) == sorted(STEPS[:3])
    assert "compressed stream is cut off" in capsys.readouterr().err


def test_stray_lines_in_a_stream_are_named(tmp_path, capsys):
    lines = log_text("claude-code-stream").split("\n")
    path = write(tmp_path / "out.txt", "\n".join(["[warn] update available", *lines[:3], '{"type": "ass', *lines[3:]]))
    assert brief(steps_of(path)) == sorted(STEPS)
    assert all(f"out.txt:{line}: not one JSON" in said for said in [capsys.readouterr().err] for line in (1, 5))


def test_unknown_files_are_named_and_counted(tmp_path, capsys):
    orphan = [*logs.openai_chat(), {"role": "tool", "tool_call_id": "nobody", "content": "lost"}]
    files = {
        "good.json": json.dumps(orphan),
        "notes.md": "# Notes\n",
        "image.png": b"\x89PNG\xff",
        "settings.json": '{"theme": "dark"}',
        "chat.json": json.dumps([{"role": "user", "content": "hi"}]),
        "deep.json": "[" * 100_000,
        "empty.jsonl": "",
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    main_quietly("steps", tmp_path)
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 4
    assert all(f"skipped {tmp_path / name}" in printed.err for name in list(files)[1:])
    assert "read 4 tool outputs of 1 run from 1 file (chat messages 4); skipped 6 files" in printed.err
    assert "left out 1 output: no call has its id" in printed.err
    with pytest.raises(UserError, match=r"settings\.json:1: not in a known log format"):
        steps_of(tmp_path / "settings.json")


def main_quietly(*arguments):
    assert services.call(*arguments) == 0


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "id", "type"]), inner),
    max_leaves=3,
)


@given(st.sampled_from(FORMATS), st.randoms(), _JSON)
def test_a_field_of_any_shape_never_crashes(tmp_path_factory, name, chance, odd):
    def damage(value):
        if isinstance(value, dict):
            return {key: odd if chance.random() < 0.04 else damage(item) for key, item in value.items()}
        return list(map(damage, value)) if isinstance(value, list) else value

    path = write(tmp_path_factory.getbasetemp() / "odd", log_text(name, damage).encode(errors="replace"))
    with suppress(UserError):
        for line in step_lines([str(path)]):
            StepRecord.model_validate_json(line)


@pytest.mark.parametrize("name", FORMATS)
def test_printed_steps_read_back_as_the_same_run(tmp_path, name):
    path = write(tmp_path / "log", log_text(name))
    printed = write(tmp_path / "steps.jsonl", "\n".join(step_lines([str(path)])))
    records = list(map(json.loads, printed.read_text().split("\n")))
    assert [StepRecord(**record).step(with_reply=True) for record in records] == steps_of(path) == steps_of(printed)
    assert all(StepRecord(**record).step().reply is None and "kept_frags" not in record for record in records)
    history = records[-1]["history"]
    ids = [call["id"] for message in history for call in message.get("tool_calls", ())]
    assert sorted(ids) == sorted({message["tool_call_id"] for message in history if message["role"] == "tool"})


def test_the_authors_records_give_one_run_each_even_for_one_task(tmp_path):
    records, again = corpus(2), json.loads(json.dumps(corpus(1)).replace("file0", "other"))
    runs = list(read_runs([str(write_jsonl(tmp_path / "corpus.jsonl", records + again))]))
    assert [len(list(run.steps())) for run in runs] == [3, 3, 3] and len({run.id for run in runs}) == 3


@pytest.mark.parametrize("items", [logs.openai_chat(), logs.anthropic()["messages"], logs.responses()])
def test_a_tool_message_knows_its_place_in_the_request(items):
    outputs = [message for message in to_messages(items, "system") if message.role == "tool"]
    assert len(outputs) == 4
    assert all(text_of(reduce(getitem, message.place, items)) == message.content for message in outputs)


def test_code_in_a_chat_is_no_call():
    chat = to_messages(logs.in_text("```bash\nCOMMAND\n```"))
    assert with_text_calls(chat) == chat


def test_text_calls_with_one_answer_for_two(tmp_path):
    calls = "".join(f"<function=bash><parameter=command>{name}</parameter></function>\n" for name in "ab")
    results = "<tool_response>\nA\n</tool_response>\n<tool_response>\nB\n</tool_response>"
    path = write_jsonl(
        tmp_path / "log", [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    )
    assert [(command, output.split()[1]) for _, command, output in brief(steps_of(path))] == [("a", "A"), ("b", "B")]


def test_claude_code_subagents_rewinds_and_compaction_start_runs(tmp_path):
    def renamed(prefix, parent=None, **fields):
        lines = json.loads(
            json.dumps(logs.claude_code()[1:]).replace('": "u', f'": "{prefix}').replace(f"{prefix}ser", "user")
        )
        return [{**line, "parentUuid": line["parentUuid"] or parent, **fields} for line in lines]

    first, last = logs.claude_code(), logs.claude_code()[-1]["uuid"]
    aside = renamed("a", isSidechain=True)
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "sessionId": "s"}
    lines = [*first[:4], *aside, *first[2:], *renamed("x", last), *renamed("y", last), boundary, *renamed("z", "b")]
    runs = list(read_runs([str(write_jsonl(tmp_path / "session.jsonl", lines))]))
    assert [(len(run.messages), len(list(run.steps()))) for run in runs] == [(18, 8), (18, 4), (9, 4), (9, 4)]
    assert len({run.id for run in runs}) == 4


def test_codex_compaction_and_custom_tools(tmp_path):
    patch = {"type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": "*** Begin Patch"}
    done = {"type": "custom_tool_call_output", "call_id": "p", "output": {"content": "Done", "success": True}}
    compacted = {"type": "compacted", "payload": {"message": "", "replacement_history": logs.responses()}}
    lines = [*logs.codex(), compacted, *({"type": "response_item", "payload": item} for item in (patch, done))]
    before, after = read_runs([str(write_jsonl(tmp_path / "rollout.jsonl", lines))])
    assert before.repo == "parser" and len(list(before.steps())) == 4
    assert [(step.call.argument_text(), step.output) for _, step in after.steps()] == [("*** Begin Patch", "Done")]


def test_openhands_event_folders_and_terminal_notes(tmp_path):
    events = logs.openhands_0()
    events[-2]["extras"] = {"metadata": {"exit_code": 1, "working_dir": "/w", "prefix": "", "suffix": "[done]"}}
    for event in events:
        write(tmp_path / "session/events" / f"{event['id']}.json", json.dumps(event))
    steps = steps_of(tmp_path)
    assert brief(steps[:3]) == sorted(STEPS[:3])
    assert (
        steps[3].output == "F\n1 failed\n[done]\n[Current working directory: /w]\n[Command finished with exit code 1]"
    )


def test_swe_agent_without_a_history(tmp_path):
    trajectory = [{"thought": thought, "action": command, "observation": output} for thought, command, output in STEPS]
    (run,) = read_runs([str(write(tmp_path / "o__parser-7.traj", json.dumps({"trajectory": trajectory})))])
    assert brief(step for _, step in run.steps()) == sorted(STEPS)
    assert (run.instance_id, run.repo) == ("o__parser-7", "o__parser")


def test_atif_copied_context_and_subagents(tmp_path):
    document = logs.atif() | {"subagent_trajectories": [logs.atif()]}
    document["steps"][1]["is_copied_context"] = True
    assert brief(steps_of(write(tmp_path / "log.json", json.dumps(document)))) == sorted(STEPS + STEPS[1:])


def test_globs_parquet_pipes_s3_and_the_hub(bucket, tmp_path, monkeypatch):
    folder = tmp_path / "hub/datasets--owner--logs/snapshots" / ("a" * 40)
    write(folder.parents[1] / "refs/main", "a" * 40)
    write(folder / "a/one.traj", log_text("swe-agent-1"))
    write(folder / "b/c/two.jsonl", log_text("codex"))
    tables = {
        "nested": {"messages": logs.openai_chat()},
        "text": {"messages": json.dumps(logs.anthropic()["messages"])},
    }
    for name, row in tables.items():
        rows = (
            [{"messages": [dict.fromkeys(["tool_calls", "tool_call_id"]) | m for m in row["messages"]]}]
            if name == "nested"
            else [row]
        )
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"b/{name}.parquet")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for path in folder.rglob("*.*"):
        (bucket / str(path.relative_to(folder))).write_bytes(path.read_bytes())
    for root in (folder, bucket, "hf://datasets/owner/logs"):
        for inside, runs in {
            "": 4,
            "/b": 3,
            "/*/*.parquet": 2,
            "/**/*.jsonl": 1,
            "/a/one.traj": 1,
            "/[a]": 1,
        }.items():
            assert brief(steps_of(f"{root}{inside}")) == sorted(STEPS * runs), (root, inside)
        with pytest.raises(UserError, match="matches no file"):
            steps_of(f"{root}/*.absent")
    assert len(steps_of(folder, folder / "a")) == 16
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[log_text("atif")], daemon=True).start()
    assert brief(steps_of(pipe)) == sorted(STEPS)


@pytest.mark.skipif(not (SHARED / "logs").is_dir(), reason="the real logs are not beside the repository")
def test_real_logs(capsys):
    runs = {run.origin: run for run in read_runs([str(SHARED / "logs")])}
    said = capsys.readouterr().err
    assert "skipped" not in said and "left out" not in said and "479 tool outputs of 33 runs" in said
    for number in (0, 2, 4):  # Harbor made the one from the other
        session, atif = (
            steps_of(SHARED / "logs" / name) for name in (f"claude-code/run-{number}.jsonl", f"atif/run-{number}.json")
        )
        assert [(s.call, s.output, len(s.history)) for s in session] == [
            (s.call, s.output, len(s.history)) for s in atif
        ]
    assert all("<function=" not in step.thought for run in runs.values() for _, step in run.steps())
