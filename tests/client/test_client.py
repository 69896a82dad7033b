"""The shapes of call and history that the client takes, and the keywords that it refuses."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from raypruner.client import AsyncClient, Client
from raypruner.client.http import FIELDS
from raypruner.logs.step import Call, Message
from raypruner.pruning.protocol import PruneRequest
from upstream import ScriptedUpstream

LS, CAT = {"command": "ls"}, {"command": "cat a.py"}


def anthropic_dicts():
    use = {"type": "tool_use", "id": "1", "name": "bash"}
    return use | {"input": CAT}, [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": [{"type": "text", "text": "Look."}, use | {"input": LS}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a.py"}]},
    ]


def anthropic_objects():
    types, (call, history) = pytest.importorskip("anthropic.types"), anthropic_dicts()
    text, use = history[1]["content"]
    history[1]["content"] = [types.TextBlock(**text), types.ToolUseBlock(**use)]
    return types.ToolUseBlock(**call), history


def langchain_objects():
    messages = pytest.importorskip("langchain_core.messages")
    turn, later = (messages.AIMessage("Look.", tool_calls=[{"name": "bash", "args": a, "id": "1"}]) for a in (LS, CAT))
    return later.tool_calls[0], [messages.HumanMessage("Fix it."), turn, messages.ToolMessage("a.py", tool_call_id="1")]


@pytest.mark.parametrize("shape", [anthropic_dicts, anthropic_objects, langchain_objects])
def test_the_server_reads_the_same_step_from_each_shape(shape):
    call, history = shape()
    with ScriptedUpstream() as server, Client(server.url) as client:
        server.override = lambda _: JSONResponse({"pruned_code": "x", "original_chars": 1})
        assert client.prune("x", call, history, next_turn=history[1:]).error is None
    step, turn = PruneRequest.model_validate(server.seen[0].body).step(with_reply=True), (Call("bash", LS),)
    assert step.call == Call("bash", CAT)
    assert step.history == (Message("user", "Fix it."), Message("assistant", "Look.", turn), Message("tool", "a.py"))
    assert step.reply == step.history[1]


def test_a_misspelt_keyword_is_refused_with_the_right_one():
    with pytest.raises(TypeError, match="'treshold'; did you mean 'threshold'"):
        Client().prune("x", CAT, treshold=0.3)
    with pytest.raises(TypeError, match="'zzz'; it takes thought"):
        asyncio.run(AsyncClient().prune("x", CAT, zzz=1))


def test_every_field_of_a_request_is_a_keyword():
    assert PruneRequest.model_fields.keys() - set(FIELDS) == {"history", "tool_call", "tool_response"}
