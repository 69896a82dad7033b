"""Chat templates and the replies that are read from them, on real tokenizers and without a model."""

import copy
import json
from functools import cache, partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.replay import BASH
from raypruner.backbone.tokens import TextTokenizer
from raypruner.generation.chat_prompt import ChatPromptBuilder
from raypruner.generation.reply import Reply
from raypruner.generation.wire import ChatRequest, Refusal
from tiny import GRANITE_4, GRANITE_MOE, SMOLLM, tokenizer

TASK = [{"role": "user", "content": "Fix the parser."}]
TAGGED = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|start_of_role|>{{ m.role }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n<function={{ call.function.name }}>\n"
    "{% for key, value in call.function.arguments.items() %}<parameter={{ key }}>\n{{ value }}\n</parameter>\n"
    "{% endfor %}</function>\n</tool_call>{% endfor %}<|end_of_text|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant\n<think>\n{% endif %}"
)
LS = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
END = "<|end_of_text|>"


@cache
def builder(name):
    words = copy.copy(tokenizer(GRANITE_4 if name == TAGGED else name))
    words.chat_template = name if name == TAGGED else words.chat_template
    return ChatPromptBuilder(words, TextTokenizer(words))


def read(written, template=GRANITE_4, **fields):
    """The text, the calls, the finish reason and the reasoning."""
    words, deltas = tokenizer(GRANITE_4), []
    request = ChatRequest.parse({"messages": TASK, "tools": [BASH], **fields})
    new_parser = partial(builder(template).dialect.parser, tools=request.offered_tools())
    prompt = builder(template).build(request, {}).tokens[-32:].tolist()
    reply = Reply(request, new_parser, prompt, {words.eos_token_id}, deltas.append)
    any(map(reply.add, words.encode(written) if isinstance(written, str) else written))
    reason = reply.finish()
    functions = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    text, reasoning = ("".join(delta.get(field, "") for delta in deltas) for field in ("content", "reasoning_content"))
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return (text, calls, reason, reasoning) if reasoning else (text, calls, reason)


@pytest.mark.parametrize(
    ("written", "fields", "expected"),
    [
        (f"  Voilà 👍🏽 a < b{END}", {}, ("  Voilà 👍🏽 a < b", [], "stop")),
        ("It goes on and ", {}, ("It goes on and ", [], "length")),
        (f"I look.\n{LS}\n{LS}\n{END}", {}, ("I look.", [("bash", {"command": "ls"})] * 2, "tool_calls")),
        (f"{LS}\n{LS}{END}", {"parallel_tool_calls": False}, ("", [("bash", {"command": "ls"})], "tool_calls")),
        (f"{LS.removesuffix('</tool_call>')}{END}", {}, ("", [("bash", {"command": "ls"})], "tool_calls")),
        (f"{LS}{END}", {"tool_choice": "none"}, (LS, [], "stop")),
        (
            f'bash", "arguments": {{}}}}\n</tool_call>{END}',
            {"tool_choice": "required"},
            ("", [("bash", {})], "tool_calls"),
        ),
        (f' "arguments": {{}}}}\n</tool_call>{END}', {"tool_choice": BASH}, ("", [("bash", {})], "tool_calls")),
        (f"<tool_call>{{oops</tool_call>{LS}{END}", {}, ("{oops", [("bash", {"command": "ls"})], "tool_calls")),
        (f"<tool_call>[1]</tool_call>{END}", {}, ("[1]", [], "stop")),
        ('<tool_call>{"name": "ba', {}, ('{"name": "ba', [], "length")),
    ],
)
def test_replies(written, fields, expected):
    assert read(written, **fields) == expected


def test_a_call_in_tags_keeps_its_indentation_and_follows_a_thought():
    call = "<tool_call>\n<function=bash>\n<parameter=command>\n  ls\n\n</parameter>\n</function>\n</tool_call>"
    expected = "Here.", [("bash", {"command": "  ls\n"})], "tool_calls"
    *found, reasoning = read(f"Hm.</think>\n\nHere.\n{call}{END}", TAGGED)
    assert tuple(found) == expected and reasoning.strip() == "Hm."
    assert read(f"{call.partition('bash>')[2][1:]}{END}", TAGGED, tool_choice=BASH)[1:] == expected[1:]


def test_a_call_that_is_cut_off_is_never_made():
    written = "</think><tool_call>\n<function=bash>\n<parameter=command>\nrm -r a\n</parameter>\n<parameter=dry"
    text, calls, reason, *_ = read(written, TAGGED)
    assert "rm -r a" in text and not calls and reason == "length"


def test_a_control_token_that_the_model_spells_out_is_text():
    spelled = [token for character in LS for token in tokenizer(GRANITE_4).encode(character)]
    assert read(spelled) == (LS, [], "length")


@settings(max_examples=40)
@given(st.text("ab é", max_size=12), st.lists(st.text("ab é", min_size=1, max_size=3), max_size=1))
def test_text_ends_before_the_stop_string_however_tokens_cut_it(text, stop):
    stopped = bool(stop) and stop[0] in text
    assert read(text, stop=stop) == (text.partition(stop[0])[0] if stop else text, [], "stop" if stopped else "length")


def test_tools_need_a_template_that_shows_them_and_their_calls():
    names = (GRANITE_4, TAGGED, SMOLLM, GRANITE_MOE)
    assert [builder(name).dialect.calls_tools for name in names] == [True, True, False, False]


def test_an_output_that_the_template_trims_keeps_its_line_numbers():
    output = "\n\n  first\nsecond\n\n"
    request = ChatRequest.parse({"messages": [*TASK, {"role": "tool", "content": output}]})
    prompt = builder(TAGGED).build(request, {1: output})
    span = prompt.spans[1]
    assert prompt.tokens.tolist() == builder(TAGGED).build(request, {}).tokens.tolist()
    assert tokenizer(GRANITE_4).decode(prompt.tokens[span.start :][: len(span.token_lines)]) == "first\nsecond"
    assert span.token_lines.tolist() == [2, 2, 3]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "<|end_of_role|>", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content.0.type"),
        ({"n": 2}, "n:"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [BASH], "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": ""}, "stop"),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused_by_name(fields, cause):
    with pytest.raises(Refusal, match=f"^{cause}"):
        ChatRequest.parse({"messages": TASK, **fields})
