"""Codex's scripts and their JSON."""

import json
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from log_examples import blocks
from raypruner.apis.conversation import Conversation
from raypruner.logs.calls import commands_of, printed_calls, script_calls
from raypruner.logs.envelopes import inner_steps, with_outputs
from raypruner.logs.reading import step_lines
from raypruner.logs.step import Call, Step

HEADER = "Script completed\nWall time 0.1 seconds\nOutput:\n"
A, B = 'tools.exec_command({cmd:"cat a"})', "tools.exec_command({workdir: '/w', \"cmd\": 'cat b'})"
ONE = f"const r = await {A}; text(r);"
BOTH = f"const all = await Promise.all([{A}, {B}]);\nfor (const r of all) text(JSON.stringify(r));"


def result(output):
    fields = {"chunk_id": "a1", "wall_time_seconds": 5e-06, "exit_code": 0, "output": output}
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


def script(source):
    return Call("exec", {"input": source})


def step_of(output, source=ONE):
    return Step((), "", script(source), output)


def request(source, output):
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": source}
    answer = {"type": "custom_tool_call_output", "call_id": "c", "output": output}
    return {"input": [{"role": "user", "content": "Fix it."}, call, answer]}


@pytest.mark.parametrize(
    ("call", "commands"),
    [
        (Call("Bash", {"command": "ls", "description": "List"}), ["ls"]),
        (Call("exec_command", {"cmd": "ls"}), ["ls"]),
        (Call("run_shell_command", {"command": "ls"}), ["ls"]),
        (Call("shell", {"command": ["bash", "-lc", "ls | wc"]}), ["ls | wc"]),
        (Call("local_shell", {"command": ["rg", "a b"]}), ["rg 'a b'"]),
        (Call("shell", {"commands": ["ls", "pwd"]}), ["ls", "pwd"]),
        (Call("str_replace_editor", {"command": "view", "path": "a.py"}), []),
        (Call("Bash", {"command": {"odd": 1}}), []),
        (script(BOTH), ["cat a", "cat b"]),
        (script(r'tools.exec_command({cmd: "rg \"a;\\b\"\n\u00e9", x: 1})'), ['rg "a;\\b"\né']),
        (script("const cmd = `ls\npwd`;\ntext(await tools.exec_command({cmd, tty: true}))"), ["ls\npwd"]),
        (script(r"tools.exec_command({cmd: String.raw`rg '\bx'`})"), [r"rg '\bx'"]),
        (script(f"// {A}\ntext(await tools.apply_patch(`{A}`))"), []),
        (script('tools.exec_command({cmd: "rm " + name})'), []),
    ],
)
def test_commands_of_a_call(call, commands):
    assert commands_of(call) == commands


def test_a_script_shows_its_other_calls():
    source = "await tools.apply_patch(p); await tools.exec_command({cmd: computed()})"
    assert script_calls(script(source)) == [Call("apply_patch", {}), Call("exec_command", {})]


@pytest.mark.parametrize(
    ("source", "order"),
    [
        (BOTH, "ab"),
        (f"const rs = await Promise.all([{A}, {B}]); rs.forEach((r, i) => text(`# ${{i}}\\n${{r.output}}`))", "ab"),
        (f"text(await {A}); text((await {B}).output)", "ab"),
        (f"const x = await {A}; const y = await {B}; text(y.output); text(JSON.stringify(x))", "ba"),
        (f'const [x, y] = await Promise.all([{A}, {B}]); text("B: " + y.output)', "b"),
        (f"const x = await {A}; const y = await {B}; if (x.exit_code) text(x); text(y)", ""),
        (f"const rs = await Promise.all([{A}, {B}]); for (const r of rs.reverse()) text(r)", ""),
        (f"const x = await {A}; const y = await {B}; text(x.output + y.output); text(x)", ""),
        (f"{A}.then(text); {B}.then(text)", ""),
    ],
)
def test_a_printed_result_gets_its_call_only_where_that_is_certain(source, order):
    assert [call.arguments["cmd"][-1] for call in printed_calls(script(source))] == list(order)


@pytest.mark.parametrize("in_blocks", [True, False])
def test_the_proxy_replay_and_steps_see_the_same_lines(tmp_path, in_blocks):
    def output(*texts):
        parts = [HEADER, *map(result, texts)]
        return [block for part in parts for block in blocks(part, "input_text")] if in_blocks else "\n".join(parts)

    body = request(BOTH, output("a1\na2\n", 'b1 "é"\nb2\n'))
    (tmp_path / "log.json").write_text(json.dumps(body))
    expected = [({"cmd": "cat a"}, "a1\na2\n"), ({"cmd": "cat b"}, 'b1 "é"\nb2\n')]
    records = map(json.loads, step_lines([str(tmp_path / "log.json")]))
    assert [(record["tool_call"]["arguments"], record["tool_response"]) for record in records] == expected
    raw = Conversation(body)
    logged = Conversation.from_messages(raw.messages)
    for conversation in (raw, logged):
        assert [(one.step.call.arguments, one.step.output) for one in conversation.outputs] == expected
        conversation.outputs[1].text.write('b1 "é"\n(filtered)\n')
        conversation.outputs[0].text.write("a2\n")
    assert body == request(BOTH, output("a2\n", 'b1 "é"\n(filtered)\n'))
    assert logged.messages_now() == raw.messages_now()


def test_plain_blocks_get_their_own_commands_unless_the_script_failed():
    source = f"const x = await {A}; const y = await {B}; text(x.output); text(y.output)"
    for header, names in ((HEADER, ["exec_command"] * 2), (HEADER.replace("completed", "failed"), ["exec"] * 2)):
        outputs = Conversation(request(source, blocks(header) + blocks("a\n") + blocks("b\n"))).outputs
        assert [(output.step.call.name, output.step.call.id) for output in outputs] == [(name, "c") for name in names]


CUT = result("a\nb\nc\n").replace(r"b\n", "b\\…9 tokens truncated…n")
WARNING = "Warning: truncated output (original token count: 9)\nTotal output lines: 1\n"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (result("a\nb\n"), ["a\nb\n"]),
        (f"{HEADER}\n{WARNING}\n{CUT}", [WARNING, "a\nb\\…9 tokens truncated…nc\n"]),
        (HEADER + result("a\nb\nc\n")[:-5], ["a\nb\n"]),
        (f"{HEADER}\nplain\nlines\n{result('a')}\nafter\n", ["plain\nlines", "a", "after\n"]),
        (HEADER + '[{"output":"a\\n","exit_code":0},{"output":"b\\n","exit_code":1}]', ["a\n", "b\n"]),
        (HEADER + json.dumps([json.loads(result("a\nb"))], indent=2), ["a\nb"]),
        (HEADER + '{"id":1,"output":"a file of data"}\n', None),
        (HEADER + "\nplain\nlines\n", None),
    ],
)
def test_what_a_script_prints_is_found_and_written_back(text, outputs):
    step = step_of(text)
    found = [inner.output for inner in inner_steps(step)]
    assert found == (outputs or [text])
    assert with_outputs(step, found) == text
    longer = [f"new\n{output}" for output in found]
    assert with_outputs(step, longer).replace("new\\n", "").replace("new\n", "") == text


def test_older_tools_and_other_agents():
    older = '{"output":"a\\nb\\n","metadata":{"exit_code":0,"duration_seconds":0.1}}'
    assert inner_steps(Step((), "", Call("shell", {}), older))[0].output == "a\nb\n"
    printed = Step((), "", Call("Bash", {"command": "cat log"}), f"log:\n{result('a')}\n")
    assert inner_steps(printed) == [printed]


def test_lines_that_stay_keep_their_spelling():
    step = step_of(HEADER + result("X\ndrop\n").replace("X", r"\u00e9\/\u001B"))
    assert with_outputs(step, ["é/\x1b\n"]) == step.output.replace("drop\\n", "")


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.text('an\\"\n\r\té{}\u2028😀')] * 2), min_size=1, max_size=3))
def test_a_written_envelope_is_the_one_that_codex_would_write(pairs):
    before, after = ("\n".join([HEADER, *map(result, texts)]) for texts in zip(*pairs, strict=True))
    assert [inner.output for inner in inner_steps(step_of(before))] == [old for old, _ in pairs]
    assert with_outputs(step_of(before), [new for _, new in pairs]) == after


@pytest.mark.parametrize(
    "piece",
    ['{"a":1,', '{"output":"', '{"chunk_id":"a","output":"b"}', "{ ", " ", "\\", "tools.a(", "const [a", "/*", "'"],
)
def test_time_is_linear_on_repetitive_text(piece):
    text, started = piece * (200_000 // len(piece)), time.process_time()
    step = replace(step_of(f'{HEADER}{text}"output":'), call=script(f"{A};{B};{text}"))
    assert with_outputs(step, [inner.output for inner in inner_steps(step)]) == step.output
    assert time.process_time() - started < 5
