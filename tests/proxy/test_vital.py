"""Under a head that drops every line, errors and rules reach the model in the requests of real agents."""

import json

import pytest

import length_head
from gateways import PATHS, serving
from pruning.test_guards import HERE, NOISE, REAL
from raypruner.heads.config import KINDS
from raypruner.library.messages import prune_messages
from raypruner.text.lines import split_lines
from upstream import ScriptedUpstream, outputs_of


def claude_code(tool, arguments, output):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "one", "name": tool, "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "one", "content": output}]},
    ]


def bash(command, output):
    return claude_code("Bash", {"command": command}, f"Exit code 1\n{output}")


def read(command, output):
    path = command.removeprefix("cat ") if command.startswith("cat ") else "/tmp/tasks/b1.output"
    numbered = "".join(f"{number:6}\t{line}" for number, line in enumerate(split_lines(output), 1))
    return claude_code("Read", {"file_path": path}, numbered)


def codex_script(command, output):
    script = f"const r = await tools.exec_command({{cmd: {json.dumps(command)}}}); text(r);"
    texts = ["Script completed\nWall time 0.1 seconds\nOutput:\n", json.dumps({"chunk_id": "a1", "output": output})]
    blocks = [{"type": "input_text", "text": text} for text in texts]
    return [
        {"type": "custom_tool_call", "call_id": "one", "name": "exec", "input": script},
        {"type": "custom_tool_call_output", "call_id": "one", "output": blocks},
    ]


@pytest.fixture(scope="module", params=["proxy", "library"])
def delivered(request, tmp_path_factory):
    """Give a function from a turn to its output as the model gets it."""
    folder = tmp_path_factory.mktemp("vital")
    with pytest.MonkeyPatch.context() as patch, ScriptedUpstream([]) as upstream:
        patch.setitem(KINDS, "length", length_head.KIND)
        head, store = length_head.save(folder / "head", half=1e9), {"url": str(folder / "store.db")}
        with serving(head, store, upstream=upstream.url, threshold=0.5) as server:

            def deliver(turn):
                items = [{"role": "user", "content": "Fix it."}, *turn]
                if request.param == "library":
                    return outputs_of({"input": prune_messages(items, head=str(head), threshold=0.5, store=store)})[0]
                api, field = ("responses", "input") if "type" in turn[0] else ("anthropic", "messages")
                server.http.post(PATHS[api], json={"model": "test", field: items})
                return upstream.seen[-1].outputs()[0]

            yield deliver


@pytest.mark.parametrize("shape", [bash, read, codex_script])
def test_errors_and_rules_reach_the_model(delivered, shape):
    for name in ("go-build", "dotnet-build", "node-test-spec"):
        command, needed, _ = REAL[name]
        output = f"{NOISE}{(HERE / 'outputs' / f'{name}.txt').read_text()}\n{NOISE}"
        got = delivered(shape(command, output))
        assert [text for text in needed if json.dumps(text)[1:-1] not in got and text not in got] == []
        assert "step 40 " not in got
    turn = shape("cat .agents/skills/release/SKILL.md", NOISE)
    assert delivered(turn) == outputs_of({"input": turn})[0]
