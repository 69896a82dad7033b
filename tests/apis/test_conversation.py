"""A request as the tool outputs that it holds, in every API."""

import base64
import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from log_examples import STEPS, anthropic, blocks, function, openai_chat, responses
from raypruner.apis.conversation import Conversation
from raypruner.apis.routes import is_signed, route_of


def converse():
    def convert(block):
        if block["type"] == "tool_use":
            return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
        if block["type"] == "tool_result":
            return {
                "toolResult": {"toolUseId": block["tool_use_id"], "content": [{"text": block["content"][0]["text"]}]}
            }
        return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": "s"}}}

    messages = anthropic()["messages"]
    for message in messages:
        content = message["content"]
        message["content"] = [{"text": content}] if isinstance(content, str) else list(map(convert, content))
    return {"system": [{"text": "You fix bugs."}], "messages": messages}


BODIES = {
    "openai_chat": lambda: {"messages": openai_chat()},
    "openai_responses": lambda: {"input": responses()},
    "anthropic": anthropic,
    "bedrock_converse": converse,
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


def test_the_requests_in_a_run_are_those_of_its_beginnings():
    def seen(conversation):
        outputs = [(one.key, one.step, one.index, one.turns_since) for one in conversation.outputs]
        for output in conversation.outputs[-3:]:
            output.text.write(f"{len(conversation.messages)} messages")
        return conversation.run, conversation.messages, conversation.turn_starts, outputs, conversation.messages_now()

    whole = Conversation(with_results("plain", MINI, blocks("one") + blocks("two"), MINI, "more", "last"))
    requests = list(Conversation.requests_in(whole.messages))
    beginnings = [Conversation.from_messages(whole.messages[:start]) for start in whole.turn_starts]
    assert len(requests) == 6 and list(map(seen, requests)) == list(map(seen, beginnings))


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


@pytest.mark.parametrize("api", ["anthropic", "openai_responses", "bedrock_converse"])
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


VERTEX = "/v1/projects/p/locations/global/publishers/anthropic/models"
ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/chat/completions/", ("openai_chat", "openai", True, "")),
        ("/responses", ("openai_responses", "openai", True, "")),
        ("/backend-api/codex/responses/compact", ("openai_responses", "openai", False, "")),
        ("/v1/responses/input_tokens", ("openai_responses", "openai", False, "")),
        ("/v1/messages", ("anthropic", "anthropic", True, "")),
        ("/v1/messages/count_tokens", ("anthropic", "anthropic", False, "")),
        (
            f"{VERTEX}/claude-opus-5-5@20260101:streamRawPredict",
            ("anthropic", "vertex", True, "claude-opus-5-5@20260101"),
        ),
        (f"{VERTEX}/claude-opus-5-5:rawPredict", ("anthropic", "vertex", True, "claude-opus-5-5")),
        (f"{VERTEX}/count-tokens:rawPredict", ("anthropic", "vertex", False, "")),
        ("/model/us.anthropic.claude-v1%3A0/invoke", ("anthropic", "bedrock", True, "us.anthropic.claude-v1:0")),
        (f"/model/{ARN}/invoke-with-response-stream", ("anthropic", "bedrock", True, ARN)),
        ("/model/m/converse-stream", ("bedrock_converse", "bedrock", True, "m")),
        ("/model/m/count-tokens", ("bedrock_count_tokens", "bedrock", False, "m")),
    ],
)
def test_a_route_names_its_api_maker_and_model(path, expected):
    route = route_of("POST", path)
    assert (route.api.name, route.maker, route.generates, route.model) == expected
    assert Conversation({"model": "in-body"}, route).model == (route.model or "in-body")
    assert route_of("GET", path) is None


@pytest.mark.parametrize(
    "path", ["/v1/embeddings", "/v1/threads/t/messages", "/v1/messages/batches", "/responses/r/cancel"]
)
def test_other_paths_carry_no_history(path):
    assert route_of("POST", path) is None


@pytest.mark.parametrize("inner", ["invokeModel", "converse"])
def test_bedrock_counts_the_tokens_of_what_was_written(inner):
    encoded = base64.b64encode(json.dumps(anthropic(), indent=1).encode()).decode()
    body = {"input": {inner: {"body": encoded} if inner == "invokeModel" else converse()}}
    route, before = route_of("POST", "/model/m/count-tokens"), deepcopy(body)
    conversation = Conversation(body, route)
    assert [output.key for output in conversation.outputs] == [
        output.key for output in Conversation(anthropic()).outputs
    ]
    assert conversation.body == before
    conversation.outputs[0].text.write("less")
    assert Conversation(json.loads(json.dumps(conversation.body)), route).outputs[0].step.output == "less"


def test_a_converse_cache_point_moves_before_the_unstable_output():
    body, point = converse(), {"cachePoint": {"type": "default"}}
    body["messages"].pop()
    body["messages"][-1]["content"].append(point)
    conversation = Conversation(body)
    assert conversation.keep_cache_warm(conversation.outputs[-1], True) == (True, False)
    assert body["messages"][-2]["content"][-1] == point
    assert json.dumps(body).count("cachePoint") == 1


def test_only_aws_signatures_cover_the_body():
    assert is_signed({"authorization": "AWS4-HMAC-SHA256 Credential=made-up"})
    assert not is_signed({"authorization": "Bearer made-up"}) and not is_signed({})


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        *((name, True) for name in ("claude-fable-5-1", "claude-opus-5-6[1m]", "anthropic/claude-sonnet-5.5", "opus")),
        *((name, True) for name in ("global.anthropic.claude-haiku-5-5-v1:0", "claude-opus-5-5@20260101", ARN)),
        *((name, True) for name in ("claude-opus-6", "claude-opus-5-10", "claude-opus-latest")),
        *((name, False) for name in ("claude-fable-5", "claude-opus-5-20260101", "claude-3-5-sonnet-latest", "gpt-6")),
    ],
)
def test_history_is_append_only_before_the_first_thinking_block(model, expected):
    assert Conversation({**with_results("a"), "model": model}).is_append_only() == expected
    assert Conversation.from_messages([], model).is_append_only() == expected


def test_what_the_server_does_with_the_history():
    def with_edit(kind):
        return Conversation({**anthropic(), "context_management": {"edits": [{"type": kind}]}})

    assert with_edit("clear_tool_uses_20250919").server_clears_outputs
    assert not with_edit("clear_thinking_20251015").server_clears_outputs
    assert Conversation({"input": [], "previous_response_id": "resp_1"}).server_keeps_history
    assert not Conversation({"input": responses()}).server_keeps_history


@pytest.mark.parametrize(
    ("headers", "user_id", "expected"),
    [
        ({"x-claude-code-session-id": "a-1"}, None, "a-1"),
        ({"session-id": "b"}, None, "b"),
        ({"x-opencode-session-id": "ses_c"}, None, "ses_c"),
        ({}, '{"device_id":"x","session_id":"d-1"}', "d-1"),
        ({}, "user_1_account__session_e-1", "e-1"),
        ({"session-id": "<b>"}, "someone", None),
    ],
)
def test_an_agents_name_for_its_run(headers, user_id, expected):
    assert Conversation({**anthropic(), "metadata": {"user_id": user_id}}).agent_run_id(headers) == expected


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "content"]), inner),
    max_leaves=4,
)


@APIS
@settings(max_examples=100, deadline=None, derandomize=True)
@given(chance=st.randoms(use_true_random=False), odd=_JSON)
def test_a_field_of_any_shape_never_crashes(api, chance, odd):
    holder = body = {**BODIES[api](), "model": "gpt-5.6"}
    while True:
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key]) or chance.random() < 0.15:
            break
        holder = holder[key]
    holder[key] = odd
    conversation = Conversation(body)
    for output in conversation.outputs:
        output.text.write("less")
    conversation.keep_cache_warm(conversation.outputs[-1] if conversation.outputs else None, True)
    assert [output.step.output for output in Conversation(body).outputs] == ["less"] * len(conversation.outputs)
