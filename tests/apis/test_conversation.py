"""A request as the tool outputs that it holds, in every API."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from log_examples import STEPS, anthropic, blocks, function, openai_chat, responses
from raypruner.apis.conversation import Conversation
from raypruner.apis.routes import route_of

BODIES = {
    "openai_chat": lambda: {"messages": openai_chat()},
    "openai_responses": lambda: {"input": responses()},
    "anthropic": anthropic,
}
APIS = pytest.mark.parametrize("api", BODIES)
MARK = {"cache_control": {"type": "ephemeral"}}


def with_results(*results):
    messages = [{"role": "user", "content": "Fix it."}]
    for result in results:
        messages.append({"role": "assistant", "tool_calls": [function("c", {"command": "ls"})]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    return {"messages": messages}


def test_keys_are_those_that_version_1_stored():
    keys = [output.key for output in Conversation(with_results("a.py\n", "a.py\n")).outputs]
    assert keys == ["982774a12a54de223fa38c53a8592cc8", "83328dc73f76c593d1070048cfedc3e4"]


@APIS
def test_every_api_gives_the_same_outputs_and_takes_writes(api):
    conversation = Conversation(BODIES[api]())
    assert conversation.api.name == api
    found = [(one.step.thought, one.step.call.arguments["command"], one.step.output) for one in conversation.outputs]
    assert sorted(found) == sorted(STEPS)
    assert [output.turns_since for output in conversation.outputs] == [3, 2, 2, 1]
    conversation.outputs[1].text.write("less")
    assert Conversation(conversation.body).outputs[1].step.output == "less"
    assert conversation.step_now(conversation.outputs[3]).history[conversation.outputs[1].index].content == "less"


MINI = '{\n  "returncode": 0,\n  "output_head": "a\\n\\u003c\\/",\n  "output_tail": "b\\n",\n  "elided_chars": 9\n}'


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text(min_size=1), min_size=5, max_size=5))
def test_a_logged_run_behaves_as_its_request(texts):
    raw = Conversation(with_results("plain", MINI, [*blocks("one"), {"type": "image"}, *blocks("two")]))
    logged = Conversation.from_messages(raw.messages, "m")
    assert [output.step.output for output in raw.outputs] == ["plain", "a\n</", "b\n", "one", "two"]
    assert [(o.key, o.step, o.turns_since) for o in logged.outputs] == [
        (o.key, o.step, o.turns_since) for o in raw.outputs
    ]
    for conversation in (raw, logged):
        for output, text in zip(conversation.outputs, texts, strict=True):
            output.text.write(text)
    assert logged.messages_now() == raw.messages_now()
    assert [output.step.output for output in Conversation(raw.body).outputs] == texts
    assert json.loads(raw.body["messages"][4]["content"])["elided_chars"] == 9
    for output in raw.outputs:
        output.text.write(output.step.output)
    assert raw.messages_now() == raw.messages


@pytest.mark.parametrize(
    ("answers", "outputs"),
    [
        (["<returncode>0</returncode>\na", "No, use rg."], ["<returncode>0</returncode>\na"]),
        (["Observation: this is slow, I think."], []),
        (["Observation: a", "Observation: b"], ["Observation: b"]),
        ([blocks("OBSERVATION:\na") + blocks("And be brief.")], ["OBSERVATION:\na"]),
        ([blocks("EXECUTION RESULT of [bash]:\n") + blocks("a")], ["EXECUTION RESULT of [bash]:\n", "a"]),
    ],
)
def test_a_persons_words_are_no_output(answers, outputs):
    messages = [{"role": "user", "content": "Fix it."}]
    for answer in answers:
        messages += [{"role": "assistant", "content": "```bash\nls\n```"}, {"role": "user", "content": answer}]
    raw = Conversation({"messages": messages})
    for conversation in (raw, Conversation.from_messages(raw.messages)):
        assert [output.step.output for output in conversation.outputs] == outputs


@pytest.mark.parametrize("api", ["anthropic", "openai_responses"])
def test_thinking_is_bound_by_the_models_name_or_by_what_was_learned(api):
    assert Conversation({**BODIES[api](), "model": "claude-opus-5-1"}).has_bound_thinking()
    assert not (older := Conversation({**BODIES[api](), "model": "claude-opus-4-5-20251101"})).has_bound_thinking()
    assert older.has_bound_thinking(model_binds=True)
    assert not Conversation({**with_results("a"), "model": "claude-opus-5-1"}).has_bound_thinking()


def test_anthropics_breakpoint_moves_before_the_unstable_output():
    body = anthropic()
    body["messages"].pop()
    body["messages"][-1]["content"][-1] |= MARK
    conversation = Conversation(body)
    assert conversation.keep_cache_warm(None, True) == (False, False)
    assert conversation.keep_cache_warm(conversation.outputs[-1], True) == (True, False)
    assert json.dumps(body).count("cache_control") == 1
    assert "cache_control" in body["messages"][-2]["content"][-1]


@pytest.mark.parametrize("api", ["openai_chat", "openai_responses"])
def test_openais_marks_go_on_settled_outputs_of_models_that_take_them(api):
    body = {**BODIES[api](), "model": "gpt-5.6"}
    before = deepcopy(body)
    assert Conversation(body).keep_cache_warm(None, False) == (False, False)
    assert Conversation({**body, "model": "gpt-5.5"}).keep_cache_warm(None, True) == (False, False)
    assert body == before
    assert Conversation(body).keep_cache_warm(None, True) == (True, True)
    assert json.dumps(body).count("prompt_cache_breakpoint") == len(STEPS)


@pytest.mark.parametrize(
    ("path", "api", "maker"),
    [
        ("/v1/chat/completions/", "openai_chat", "openai"),
        ("/responses", "openai_responses", "openai"),
        ("/v1/messages", "anthropic", "anthropic"),
    ],
)
def test_a_route_names_its_api_and_maker(path, api, maker):
    route = route_of("POST", path)
    assert (route.api.name, route.maker) == (api, maker)
    assert route_of("GET", path) is route_of("POST", "/v1/embeddings") is None
