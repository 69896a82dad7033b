"""Granite 4.0 350M on vLLM: its tool calls through the real openai SDK, and its features."""

import json

import openai
import pytest
import torch

from benchmarks.agreement import agreement, features, torch_features
from benchmarks.replay import BASH
from examples import listing, step
from gateways import serving
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.identity import pin
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.token_head import Head, HeadConfig
from tiny import GRANITE_4
from vllm_probe import ARGS

ASKED = {"model": "any", "tools": [BASH], "temperature": 0, "max_tokens": 48}
TASK = {"role": "user", "content": "Run `cat parser.py` with the bash tool."}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    torch.manual_seed(0)
    backbone, folder = pin(BackboneConfig(GRANITE_4, layer=14)), tmp_path_factory.mktemp("head")
    SavedHead(backbone, ContextConfig(max_tokens=4096), HeadConfig(), Head(1024, HeadConfig()).state_dict()).save(
        folder
    )
    with serving(folder, folder / "store.db", backbone={"engine": "vllm", "vllm_args": ARGS}) as server:
        yield server
    server.scorer.engine.close()


@pytest.fixture
def chat(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0, timeout=600).chat.completions


def test_the_model_calls_a_tool_and_its_output_is_read_in_the_next_prefill(server, chat):
    with chat.stream(messages=[TASK], **ASKED) as events:
        streamed = events.get_final_completion()
    whole = chat.create(messages=[TASK], **ASKED)
    for [choice] in (streamed.choices, whole.choices):
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "bash") and call.id
        assert json.loads(call.function.arguments) == {"command": "cat parser.py"}

    messages = [TASK, choice.message, {"role": "tool", "tool_call_id": call.id, "content": listing(25)}]
    answer = chat.with_raw_response.create(messages=messages, **ASKED | {"max_tokens": 1})
    server.settle()
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
    later = chat.with_raw_response.create(messages=messages, **ASKED | {"max_tokens": 1})
    assert answer.headers["x-raypruner-outputs"] == "first_read=1"
    assert {"pruned=1", "kept=1"} & set(later.headers["x-raypruner-outputs"].split(", "))
    assert server.scorer.engine.forwarded_tokens == 0


def test_a_call_can_be_forced_or_forbidden(chat):
    greeting = [{"role": "user", "content": "Say hello."}]
    named = {"type": "function", "function": {"name": "bash"}}
    [call] = chat.create(messages=greeting, tool_choice=named, **ASKED).choices[0].message.tool_calls
    assert call.function.name == "bash" and "command" in json.loads(call.function.arguments)
    assert (
        not chat.create(messages=[TASK], tool_choice="none", **ASKED | {"max_tokens": 8}).choices[0].message.tool_calls
    )


def test_an_inner_layer_agrees_with_the_torch_engine(server):
    prompts = [server.scorer.prompts.build(step(listing(25)))]
    figures = agreement(
        features(server.scorer.engine, prompts), *torch_features(server.launch.head.saved.backbone, prompts)
    )
    print("agreement", figures)
    assert figures["vllm_to_torch"] < 1.5 * figures["torch_to_float32"]
