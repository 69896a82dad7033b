"""`prune_messages`, with the head that ships."""

import copy
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gateways import Agent
from raypruner import prune_messages
from raypruner.support.errors import UserError

FILES = [Path(module.__file__).read_text()[:9000] for module in (textwrap, copy)]


@pytest.fixture
def options(tmp_path):
    return {"head": "fast", "budget": 0.5, "max_wait_s": 60, "store": {"url": str(tmp_path / "store.db")}}


def history(api="chat"):
    return Agent(api, "Make wrapping keep tabs.").add(FILES[0]).add(FILES[1]).items


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_only_the_outputs_change_and_they_keep_their_bytes(api, options):
    messages = history(api)
    first = prune_messages(messages[:3], **options)
    second = prune_messages(messages, **options | {"budget": 0.3})
    assert messages == history(api)
    assert [new is old for new, old in zip(second, messages, strict=True)] == [True, True, False, True, False]
    assert second[:3] == first
    assert all("(filtered " in json.dumps(second[index]) for index in (2, 4))
    assert prune_messages(second, **options) == second


def test_a_history_that_it_has_never_seen_is_pruned_unless_thinking_is_bound_to_it(options):
    messages = history("anthropic")
    messages[3]["content"].insert(0, {"type": "thinking", "thinking": "", "signature": "c2ln"})
    bound = prune_messages(messages, model="claude-opus-5-5", **options)
    assert [new is old for new, old in zip(bound, messages, strict=True)] == [True] * 4 + [False]
    assert "(filtered " in prune_messages(history(), **options)[2]["content"]


def test_another_process_sends_the_same_bytes_and_the_store_holds_no_text(options, tmp_path):
    pruned = prune_messages(history(), **options)
    code = (
        "import json, sys, raypruner; m, o = json.load(sys.stdin); print(json.dumps(raypruner.prune_messages(m, **o)))"
    )
    given = json.dumps([history(), options | {"budget": 0.9}])
    assert json.loads(subprocess.check_output([sys.executable, "-c", code], input=given, text=True)) == pruned
    assert not any(b"import" in path.read_bytes() for path in tmp_path.glob("store.db*"))


def test_an_sdks_own_message_objects_are_read(options):
    from openai.types.chat import ChatCompletionMessage

    messages = history()
    messages[1] = ChatCompletionMessage.model_validate(messages[1])
    pruned = prune_messages(messages, **options)
    assert pruned[1] is messages[1]
    assert "read their range of the file" in pruned[2]["content"]


def test_bad_arguments_are_refused_by_name(options):
    with pytest.raises(UserError, match="recal: unknown key"):
        prune_messages([], recal=0.9, **options)
    with pytest.raises(UserError, match="expected a list"):
        prune_messages({"messages": []}, **options)
