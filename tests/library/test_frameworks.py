"""The LiteLLM callback and the LangChain middleware, on the real packages against a scripted provider."""

import asyncio
import os

import pytest

import length_head
from raypruner.heads.config import KINDS
from raypruner.support.errors import UserError
from upstream import ScriptedUpstream

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or its import fetches a table
FILES = {"cat a.py": "a" * 40 + "\n" + "a = 1\n" * 3000, "cat b.py": "b" * 40 + "\n" + "b = 2\n" * 3000}
pytestmark = pytest.mark.filterwarnings("ignore:.*ReadOnly")  # about LiteLLM's own types
CLAUDE, GPT = "claude-sonnet-4-5", "gpt-4.1"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "length", length_head.KIND)
    head = length_head.save(tmp_path / "head")
    return {"head": str(head), "store": {"url": str(tmp_path / "db")}, "timing": "arrival", "max_wait_s": 60}


@pytest.fixture
def upstream():
    with ScriptedUpstream(list(FILES)) as upstream:
        yield upstream


def assert_pruned_and_stable(upstream):
    _, [first], [again, second] = (seen.outputs() for seen in upstream.seen)
    assert first == again
    for sent, letter in ((first, "a"), (second, "b")):
        assert sent.startswith(letter * 40 + "\n") and sent.count("(filtered 3000 lines") == 1 and len(sent) < 1000


@pytest.fixture
def litellm(settings, monkeypatch):
    litellm = pytest.importorskip("litellm")
    from raypruner.library.litellm import PruningCallback

    for name in ("input_callback", "success_callback", "failure_callback", "_async_success_callback"):
        monkeypatch.setattr(litellm, name, [])
    monkeypatch.setattr(litellm, "callbacks", [PruningCallback(**settings)])
    return litellm


def address(upstream, model):
    base = upstream.url + ("/v1" if model.startswith("openai/") else "")
    return {"model": model, "api_base": base, "api_key": "made-up"}


@pytest.mark.parametrize("model", [f"openai/{GPT}", f"anthropic/{CLAUDE}"])
@pytest.mark.parametrize("how", ["completion", "acompletion"])
def test_litellm_sends_pruned_outputs_and_leaves_the_callers_messages(litellm, upstream, model, how):
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object", "properties": {}}}}]
    messages = [{"role": "user", "content": "Fix the parser."}]
    for output in (*FILES.values(), None):
        answer = getattr(litellm, how)(messages=messages, tools=tools, **address(upstream, model))
        message = (asyncio.run(answer) if how == "acompletion" else answer).choices[0].message
        if output:
            messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": output}]
    assert [message["content"] for message in messages[2::2]] == list(FILES.values())
    assert_pruned_and_stable(upstream)


@pytest.mark.parametrize("model", [f"anthropic/{CLAUDE}", f"openai/{GPT}"])
def test_litellm_prunes_anthropics_messages_once_whoever_answers(litellm, upstream, model):
    messages = [{"role": "user", "content": "Fix the parser."}]
    for output in (*FILES.values(), None):
        call = litellm.anthropic.messages.acreate(messages=messages, max_tokens=99, **address(upstream, model))
        blocks = asyncio.run(call)["content"]
        if output:
            result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": output}
            messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    assert_pruned_and_stable(upstream)


@pytest.mark.parametrize("how", ["responses", "aresponses"])
def test_litellm_prunes_responses(litellm, upstream, how):
    items = [{"role": "user", "content": "Fix the parser."}]
    for output in (*FILES.values(), None):
        answer = getattr(litellm, how)(input=items, **address(upstream, f"openai/{GPT}"))
        call = (asyncio.run(answer) if how == "aresponses" else answer).output[-1].model_dump(exclude_none=True)
        if output:
            items += [call, {"type": "function_call_output", "call_id": call["call_id"], "output": output}]
    assert_pruned_and_stable(upstream)


@pytest.mark.parametrize("maker", ["openai", "anthropic"])
@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
def test_langchain_sends_pruned_outputs_and_keeps_the_originals(settings, upstream, maker, how):
    pytest.importorskip(f"langchain_{maker}")
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    from raypruner.library.langchain import PruningMiddleware

    def bash(command: str) -> str:
        """Run a command."""
        return FILES[command]

    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "base_url": upstream.url}
    name, options = (GPT, {"base_url": f"{upstream.url}/v1"}) if maker == "openai" else (CLAUDE, thinking)
    model = init_chat_model(f"{maker}:{name}", api_key="made-up", **options)
    agent = create_agent(model, [bash], system_prompt="You fix bugs.", middleware=[PruningMiddleware(**settings)])
    state = getattr(agent, how)({"messages": [{"role": "user", "content": "Fix the parser."}]})
    messages = (asyncio.run(state) if how == "ainvoke" else state)["messages"]
    assert [message.content for message in messages if message.type == "tool"] == list(FILES.values())
    assert_pruned_and_stable(upstream)


def test_a_misspelt_setting_fails_when_the_middleware_is_made():
    pytest.importorskip("langchain")
    from raypruner.library.langchain import PruningMiddleware

    with pytest.raises(UserError, match="recal"):
        PruningMiddleware(recal=0.9)
