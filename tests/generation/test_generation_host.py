"""The engine behind an event loop, and the real openai SDK against what it sends."""

import asyncio
import json
import pickle
import threading
from types import SimpleNamespace

import httpx
import openai
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

from benchmarks.replay import BASH, dictating
from hosted import hosted_head, scorer_for, small_granite
from raypruner.generation import host as hosting
from raypruner.generation.host import ChatHost
from raypruner.generation.wire import Refusal, completion, sse

BODY = {"model": "any", "messages": [{"role": "user", "content": "Fix the parser."}]}
WRITTEN = 'Voilà.\n<tool_call>\n{"name": "bash", "arguments": {"command": "ls é"}}\n</tool_call><|end_of_text|>'


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    saved = hosted_head(tmp_path_factory.mktemp("hosted"), "llama")
    return saved, scorer_for(saved)


@pytest.fixture
def host(parts):
    return ChatHost(*parts)


def client_of(host):
    app = FastAPI()

    @app.post("/v1/chat/completions")
    async def chat(http: Request):
        body = await http.json()
        events = host.answer(body, {})
        try:
            await anext(events)
        except Refusal as refusal:
            return JSONResponse(refusal.body(), refusal.status)
        return StreamingResponse(sse(events, body)) if body.get("stream") else await completion(events)

    http = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    return openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http, max_retries=0)


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdk_gets_text_calls_and_usage(host, stream):
    tokens = small_granite().encode(WRITTEN)

    async def ask():
        chat = client_of(host).chat.completions
        if not stream:
            return await chat.create(**BODY, tools=[BASH])
        async with chat.stream(**BODY, tools=[BASH], stream_options={"include_usage": True}) as events:
            return await events.get_final_completion()

    with dictating(host.engine, tokens):
        answer = asyncio.run(ask())
    openai.types.chat.ChatCompletion.model_validate(answer.model_dump())
    [choice], usage = answer.choices, answer.usage
    [call] = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Voilà.", "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == ("bash", {"command": "ls é"})
    prompt = small_granite().apply_chat_template(BODY["messages"], tools=[BASH], add_generation_prompt=True)
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt["input_ids"]), len(tokens))


def test_the_sdk_sees_a_refusal_a_failure_in_mid_stream_and_then_an_answer(host):
    async def ask():
        chat = client_of(host).chat.completions
        with pytest.raises(openai.BadRequestError, match="n: the hosted backbone"):
            await chat.create(**BODY, n=2)
        with dictating(host.engine, [70, 10**9]), pytest.raises(openai.APIError, match="failed with IndexError"):
            [chunk async for chunk in await chat.create(**BODY, stream=True)]
        return [chunk async for chunk in await chat.create(**BODY, stream=True, max_tokens=2)]

    chunks = asyncio.run(ask())
    assert chunks[-1].choices[0].finish_reason == "length" and not any(chunk.usage for chunk in chunks)


def test_nothing_is_loaded_for_generation_until_a_request_needs_it(host):
    assert "engine" not in vars(host)
    with pytest.raises(Refusal, match="maximum context length"):
        asyncio.run(anext(host.answer({"messages": [{"role": "user", "content": " a" * 17000}]}, {})))
    assert "language_model" not in vars(host.engine)


def test_a_full_line_is_refused_and_clients_that_leave_stop_their_work(host, monkeypatch):
    monkeypatch.setattr(hosting, "MAX_WAITING", 1)
    passes, go_on = [], threading.Event()
    host.engine.language_model.model.lm_head.register_forward_hook(lambda *_: passes.append(go_on.wait(30)))

    async def ask():
        running = host.answer(BODY, {})
        await anext(running)
        waiting = asyncio.create_task(anext(host.answer(BODY, {})))
        await asyncio.sleep(0)
        with pytest.raises(Refusal) as refusal:
            await anext(host.answer(BODY, {}))
        assert refusal.value.status == 503
        waiting.cancel()
        await running.aclose()
        await asyncio.wait([waiting])
        go_on.set()
        return [event async for event in host.answer({**BODY, "max_tokens": 3}, {})]

    assert asyncio.run(ask())[-1]["usage"]["completion_tokens"] == 3
    assert len(passes) == 1 + 3


def test_a_sharded_backbone_is_refused(parts):
    with pytest.raises(Refusal, match=r"sharded.*--upstream") as refusal:
        asyncio.run(anext(ChatHost(parts[0], SimpleNamespace(engine=object())).answer(BODY, {})))
    assert pickle.loads(pickle.dumps(refusal.value)).status == 501
