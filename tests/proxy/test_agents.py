"""Real SDKs and the real mini-swe-agent, through the proxy, the client and the hosted model. Without Ray."""

import asyncio
import json
import os
import socket
import subprocess
import sys

import anthropic
import openai
import pytest
import yaml
from starlette.responses import JSONResponse, PlainTextResponse

from examples import listing, record
from gateways import MARK, Agent, serving
from hosted import hosted_head
from raypruner.client import AsyncClient, Client
from services import REPOSITORY
from upstream import ScriptedUpstream, Turn

COMMANDS = [f"cat file{number}.py" for number in range(4)]
FILES = {command: listing(120, seed=number).replace("\n", f" # {number}\n") for number, command in enumerate(COMMANDS)}
CALL = record()["tool_call"]


@pytest.fixture(scope="module")
def shared(head_folder, tmp_path_factory):
    store = tmp_path_factory.mktemp("store") / "db"
    with (
        ScriptedUpstream() as upstream,
        serving(
            head_folder,
            store,
            upstream=upstream.url,
            backends=["truncation"],
            timing="next_turn",
            max_wait_s=20,
            budget=0.6,
        ) as one,
    ):
        yield one, upstream


@pytest.fixture
def server(shared):
    return shared[0]


@pytest.fixture
def upstream(shared):
    shared[1].reset(COMMANDS)
    return shared[1]


def check_run(upstream, pruned=3):
    """Each output was whole once, and then the same for good. The cache was read."""
    seen = [one for one in upstream.seen if one.usage]
    assert [len(one.outputs()) for one in seen] == [0, 1, 2, 3, 4]
    for number in range(pruned):
        first, *later = (one.outputs()[number] for one in seen[number + 1 :])
        assert len(set(later)) == 1
        assert "(filtered " not in first
        assert "(filtered " in later[0]
    assert seen[4].usage.read > seen[3].usage.read > seen[2].usage.read > 0


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_with_chat_completions(server, upstream, stream):
    chat, messages = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k").chat.completions, []
    messages.append({"role": "user", "content": "Fix it."})
    while True:
        if stream:
            with chat.stream(model="gpt-4.1", messages=messages) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = chat.create(model="gpt-4.1", messages=messages).choices[0].message
        server.settle()
        if not message.tool_calls:
            break
        output = FILES[json.loads(message.tool_calls[0].function.arguments)["command"]]
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": output}]
    assert message.content == "Done."
    check_run(upstream)


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_with_responses(server, upstream, stream):
    responses = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k").responses
    items = [{"role": "user", "content": "Fix it."}]
    while True:
        answer = responses.create(model="gpt-5.6", input=items, stream=stream)
        answer = list(answer)[-1].response if stream else answer
        server.settle()
        if (call := answer.output[-1]).type != "function_call":
            break
        output = FILES[json.loads(call.arguments)["command"]]
        items += [*answer.output, {"type": "function_call_output", "call_id": call.call_id, "output": output}]
    assert answer.output_text == "Done."
    check_run(upstream)


def run_anthropic(server, model, stream=False, **headers):
    client = anthropic.Anthropic(base_url=server.url, api_key="k", default_headers=headers, max_retries=0)
    messages = [{"role": "user", "content": "Fix it."}]
    request = {"model": model, "max_tokens": 99, "messages": messages, "thinking": {"type": "adaptive"}, **MARK}
    while True:
        if stream:
            with client.messages.stream(**request) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**request)
        server.settle()
        if (call := answer.content[-1]).type != "tool_use":
            return call.text
        result = {"type": "tool_result", "tool_use_id": call.id, "content": FILES[call.input["command"]]}
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk(server, upstream, stream):
    assert run_anthropic(server, "claude-opus-4-8", stream) == "Done."
    check_run(upstream)


@pytest.mark.parametrize(("model", "refusals"), [("claude-opus-5-5", 0), ("alias-of-a-5-5-claude", 1)])
def test_outputs_stay_whole_before_thinking_that_is_bound_to_them(server, upstream, model, refusals):
    before = server.metric('outputs_total{outcome="bound_thinking"')
    assert run_anthropic(server, model) == "Done."
    assert upstream.seen[-1].outputs() == list(FILES.values())
    assert sum(not seen.usage for seen in upstream.seen) == refusals
    assert server.metric('outputs_total{outcome="bound_thinking"') >= before + 3
    assert upstream.seen[-1].usage.read == upstream.seen[-2].usage.total


def test_pruning_on_arrival_keeps_bound_thinking_valid(server, upstream):
    assert run_anthropic(server, "claude-opus-5-5", **{"x-raypruner": "auto"}) == "Done."
    assert all("(filtered " in output for output in upstream.seen[-1].outputs())
    assert upstream.seen[-1].usage.read == upstream.seen[-2].usage.total


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    """Runs mini-swe-agent with its default templates, in a folder with the files."""
    folder = tmp_path_factory.mktemp("mini")
    for command, text in FILES.items():
        (folder / command.split()[1]).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(folder))
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        patch.setenv("MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT", "1")
        from minisweagent.agents import get_agent
        from minisweagent.config import builtin_config_dir
        from minisweagent.environments.local import LocalEnvironment
        from minisweagent.models import get_model

        def run(upstream, url, model, agent_class, settle=lambda: None, model_class="litellm", **settings):
            config = yaml.safe_load((builtin_config_dir / "mini.yaml").read_text())
            upstream.script = [*upstream.script, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
            config["model"] |= {"cost_tracking": "ignore_errors", "model_class": model_class}
            config["model"]["model_kwargs"] |= {"api_base": url, "api_key": "k"}
            environment = LocalEnvironment(cwd=str(folder))
            environment.execute = lambda *a, real=environment.execute: settle() or real(*a)
            settings |= {"agent_class": agent_class, "mode": "yolo", "confirm_exit": False}
            agent = get_agent(get_model(model, config["model"]), environment, config["agent"] | settings)
            assert agent.run("Fix it.")["exit_status"] == "Submitted"
            return agent

        yield run


MINI_MODELS = pytest.mark.parametrize(
    ("model", "path", "model_class"),
    [
        ("openai/gpt-4.1", "/v1", "litellm"),
        ("openai/gpt-5.6", "/v1", "litellm_response"),
        ("anthropic/claude-sonnet-4-5", "", "litellm"),
    ],
)


@pytest.mark.slow
@MINI_MODELS
def test_mini_swe_agent_through_the_proxy(server, upstream, mini, model, path, model_class):
    mini(upstream, server.url + path, model, "default", server.settle, model_class)
    check_run(upstream)
    assert json.loads(upstream.seen[-1].outputs()[0])["returncode"] == 0


@pytest.mark.slow
@MINI_MODELS
def test_mini_swe_agent_with_the_adapter(server, upstream, mini, model, path, model_class):
    adapter = "raypruner.client.mini.InteractivePruningAgent"
    agent = mini(
        upstream,
        upstream.url + path,
        model,
        adapter,
        model_class=model_class,
        pruner_url=server.url,
        pruner_timing="next_turn",
    )
    check_run(upstream)
    totals = agent.serialize()["info"]["pruning"]
    assert totals["outcomes"] == {"pruned": 3}
    assert totals["seconds"] > 0
    assert totals["original_chars"] == sum(map(len, list(FILES.values())[:3])) > totals["pruned_chars"]


@pytest.mark.slow
def test_the_adapters_choices(server, upstream, mini, monkeypatch):
    steps, baseline = [], server.worker._baselines["truncation"].scorer
    monkeypatch.setattr(baseline, "read", lambda *a, real=baseline.read: steps.extend(a[0]) or real(*a))
    upstream.script = [
        "cat file0.py  # context_focus_question: Where is beta?",
        Turn(arguments={"command": "cat file1.py", "context_focus_question": "And gamma?"}),
        Turn(arguments={"command": "cat file1.py", "context_focus_question": "And gamma?"}),
        "cat file2.py  # unpruned",
        "true",
    ]
    settings = {"pruner_url": server.url, "pruner_timing": "arrival", "pruner_backend": "truncation"}
    agent = mini(upstream, f"{upstream.url}/v1", "openai/gpt-4.1", "raypruner.client.mini.PruningAgent", **settings)
    assert [step.focus for step in steps] == ["Where is beta?", "And gamma?"]
    assert agent.pruning.outcomes == {"pruned": 2, "reread": 1, "asked": 1, "short": 1}
    assert ["(filtered " in seen.outputs()[-1] for seen in upstream.seen[1:]] == [True, True, False, False, False]


def prune_async(url, *arguments, timeout=60, **fields):
    async def prune():
        async with AsyncClient(url, timeout=timeout) as client:
            return await client.prune(*arguments, **fields)

    return asyncio.run(prune())


def prune_sync(url, *arguments, timeout=60, **fields):
    with Client(url, timeout=timeout) as client:
        return client.prune(*arguments, **fields)


@pytest.mark.parametrize("prune", [prune_sync, prune_async])
def test_the_client_prunes_or_gives_the_original(server, upstream, prune, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    output = listing(120) + "\udc80"
    history = [{"role": "user", "content": "Fix it."}, openai.types.chat.ChatCompletionMessage(role="assistant")]
    answer = prune(server.url, output, CALL, history, budget=0.5)
    assert (answer.skipped, answer.text) == (None, answer.details["pruned_code"])
    assert len(answer.text) <= len(output) / 2

    failures = [prune(server.url, output, CALL, threshold=7), prune(server.url, output, CALL, thought=object())]
    for response in (JSONResponse({"pruned_code": ""}), JSONResponse([], 500), PlainTextResponse("<html>")):
        upstream.override = lambda _, response=response: response
        failures.append(prune(upstream.url, output, CALL))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failures.append(prune(url := f"http://127.0.0.1:{silent.getsockname()[1]}", output, CALL, timeout=0.1))
    failures.append(prune(url, output, CALL))
    assert [(one.text, one.skipped) for one in failures] == [(output, "refused"), *[(output, "unavailable")] * 6]
    assert "threshold" in failures[0].error


def test_the_client_and_the_adapter_import_neither_torch_nor_ray(tmp_path):
    code = "import sys, raypruner.client.mini; print({'torch', 'ray', 'fastapi'} & sys.modules.keys())"
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY / "platform"), "MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).endswith("set()\n")


def test_with_no_upstream_the_backbone_answers_and_its_prefill_is_read(tmp_path):
    hosted_head(tmp_path / "backbone", "llama").save(tmp_path / "head")
    with serving(tmp_path / "head", tmp_path / "db", budget=0.3, guards={"min_chars": 500}) as server:
        client, run = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k"), Agent()
        request = {"model": client.models.list().data[0].id, "messages": run.add().items, "max_tokens": 3}
        first = client.chat.completions.create(**request, temperature=0)
        chunks = client.chat.completions.create(**request, temperature=0, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == first.choices[0].message.content
        server.settle()
        run.add("ok")
        second = client.chat.completions.with_raw_response.create(**request)
        assert second.headers["x-raypruner-outputs"] == "pruned=1, short=1"
        assert second.parse().usage.prompt_tokens < first.usage.prompt_tokens
        assert server.worker._queue.busy_seconds == 0
        assert client.chat.completions.create(**request, extra_headers={"x-raypruner": "off"}).usage.prompt_tokens > (
            first.usage.prompt_tokens
        )
        for content in (b'{"messages": 5}', b"[]", b"{"):
            assert server.http.post("/v1/chat/completions", content=content).status_code in (400, 422)
        assert "--upstream" in server.http.post("/v1/messages").json()["detail"]
