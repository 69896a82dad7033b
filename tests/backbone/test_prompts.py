"""Rendering, the context window and token alignment, on real tokenizers."""

import re
from datetime import datetime
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.convert_slow_tokenizer import bytes_to_unicode

from examples import AWKWARD_OUTPUTS, listing, record, run_records, step
from raypruner.backbone.config import ContextConfig
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.tree import plan_passes
from raypruner.logs.step import Step
from raypruner.logs.task import task_statement
from raypruner.support.errors import UserError
from tiny import GRANITE_4, GRANITE_MOE, SMOLLM, tokenizer

every_template = pytest.mark.parametrize("name", [SMOLLM, GRANITE_4, GRANITE_MOE, "trims", "refuses tools"])
BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


@cache
def builder(name, **context):
    return PromptBuilder(tokenizer(name), ContextConfig(**context))


def check_alignment(name, output):
    """Works each token's line out from the bytes that it stands for, without any offsets."""
    prompt = builder(name).build(step(output))
    pieces = [
        bytes(BYTE_OF[c] for c in token) for token in tokenizer(name).convert_ids_to_tokens(prompt.output.tolist())
    ]
    expected = re.sub("[\ud800-\udfff]", "\ufffd", output).encode()
    # The first token may begin in the template's text, and the last may end in it.
    starts = [n for n in range(len(pieces[0])) if b"".join(pieces)[n:].startswith(expected)]
    before = [0, *np.cumsum([len(piece) for piece in pieces[:-1]])]
    assert any(
        prompt.token_lines.tolist() == [expected[: max(0, offset - start)].count(b"\n") for offset in before]
        and before[-1] - start < len(expected)
        for start in starts
    )


@every_template
@pytest.mark.parametrize("kind", AWKWARD_OUTPUTS)
def test_each_token_belongs_to_the_line_of_its_first_character(name, kind):
    check_alignment(name, AWKWARD_OUTPUTS[kind])


@pytest.mark.parametrize("name", [SMOLLM, GRANITE_4, GRANITE_MOE])
@given(
    output=st.lists(st.sampled_from(["\n", "\r\n", " ", "\t", "a", "};", "字", "🎉", "<|im_end|>"]), min_size=1).map(
        "".join
    )
)
def test_alignment_holds_for_any_mix(name, output):
    check_alignment(name, output)


@pytest.mark.parametrize("name", [SMOLLM, GRANITE_4, GRANITE_MOE])
def test_users_text_cannot_add_a_control_token(name):
    controls = tokenizer(name).get_added_vocab()

    def controls_seen(text):
        history = [{"role": "assistant", "content": text}, {"role": "tool", "content": text}]
        [tokens] = builder(name).build(step(text, task=text, history=history, command=text)).chunks()
        assert tokenizer(name).decode(tokens).count(text) == 5
        return [token for token in tokens if token in controls.values()]

    assert controls_seen(" ".join(controls)) == controls_seen("harmless") != []


@every_template
def test_the_backbone_sees_every_call(name):
    seen = tokenizer(name).decode(builder(name).build(Step.from_dict(run_records(0)[2])).context)
    assert re.findall(r"cat file\d", seen) == ["cat file0", "cat file1", "cat file2"]


def test_the_papers_prompt_is_the_chat_template_over_history_call_and_output():
    item = record()
    turn = [
        {"role": "assistant", "content": "", "tool_calls": [{"function": item["tool_call"]}]},
        {"role": "tool", "content": item["tool_response"]},
    ]
    expected = tokenizer(GRANITE_4).apply_chat_template([*item["history"], *turn], return_dict=False)
    [tokens] = builder(GRANITE_4).build(Step.from_dict(item)).chunks()
    assert tokens.tolist() == expected[:-3]
    assert tokenizer(GRANITE_4).decode(expected[-3:]) == "</tool_response><|end_of_text|>\n"


def test_todays_date_is_not_in_the_prompt():
    seen = tokenizer(GRANITE_MOE).decode(builder(GRANITE_MOE, mode="short").build(step()).context)
    assert "January 01, 2026" in seen
    assert f"{datetime.now():%B %d, %Y}" not in seen


def test_a_short_context_holds_the_task_without_boilerplate_and_the_ends_of_thought_and_call():
    task = f"Rules.\n<pr_description>\nConsider the following PR description:\nBUG{'t' * 447}CUT</pr_description>"
    item = step(task=task, thought="CUT" + "h" * 347 + "WHY", command="CUT" + "c" * 247 + "RUN")
    seen = tokenizer(SMOLLM).decode(builder(SMOLLM, mode="short", thought=True).build(item).context)
    assert re.findall("BUG|WHY|RUN|CUT|Rules|Consider|You fix", seen) == ["BUG", "WHY", "RUN"]


def test_a_long_run_keeps_its_task_and_latest_turn_and_still_shares_prefixes():
    records = run_records(0, turns=40, lines=4)
    prompts = [builder(SMOLLM, max_tokens=4096, thought=True).build(Step.from_dict(item)) for item in records]
    chunks = [chunk for prompt in prompts for chunk in prompt.chunks()]
    assert len(chunks) == 40
    assert max(map(len, chunks)) <= 4096
    for turn, prompt in enumerate(prompts[1:], 1):
        seen = tokenizer(SMOLLM).decode(prompt.context)
        assert "Fix bug 0." in seen
        assert f"cat file{turn - 1}.py" in seen
    assert "cat file0.py" not in seen
    forwarded = sum(len(segment.tokens) for segments in plan_passes(chunks, 10**6) for segment in segments)
    assert forwarded < sum(map(len, chunks)) / 3


def test_a_huge_system_prompt_task_or_call_leaves_room_for_the_others():
    item = record(task="TASK " + "long task " * 5000, command="long call " * 5000 + "CALL")
    item["history"][0]["content"] = "rules " * 5000
    prompt = builder(SMOLLM, max_tokens=512).build(Step.from_dict(item))
    assert re.findall("TASK|CALL", tokenizer(SMOLLM).decode(prompt.context)) == ["TASK", "CALL"]
    assert max(map(len, prompt.chunks())) <= 512


def test_an_output_longer_than_the_window_is_covered_by_chunks():
    prompt = builder(SMOLLM, max_tokens=256).build(step(listing(500)))
    chunks = prompt.chunks()
    assert max(map(len, chunks)) <= 256
    assert tokenizer(SMOLLM).decode(np.concatenate([chunk[len(prompt.context) :] for chunk in chunks])) == listing(500)
    assert set(prompt.token_lines) == set(range(500))


def test_characters_that_the_vocabulary_lacks_shift_no_line():
    assert tokenizer(SMOLLM).encode("\x04", add_special_tokens=False) == []
    assert builder(SMOLLM).build(step("\x04")).token_lines.tolist() == [0]
    prompt = builder(SMOLLM).build(step("\x04\x04\x04\x04\none\x04\x04\x04\x04\ntwo\n"))
    assert [tokenizer(SMOLLM).decode(prompt.output[prompt.token_lines == n]) for n in range(3)] == [
        "\n",
        "one\n",
        "two\n",
    ]


def test_a_history_that_the_template_refuses_names_the_record():
    with pytest.raises(UserError, match=r"^steps\.jsonl:7: .*user first"):
        builder("needs a user first").build(Step.from_dict(record(), "steps.jsonl:7"))


@pytest.mark.parametrize(
    "said",
    [
        ["# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\nBe brief.\n</INSTRUCTIONS>", "Fix it."],
        ["<user_instructions>a</user_instructions>", "<environment_context>\n</environment_context>", "Fix it."],
        ["<system-reminder>\na\n</system-reminder>\nFix it.\n<system-reminder>b</system-reminder>"],
        ["Caveat: The messages below\n<command-name>/a</command-name>\n <command-args></command-args>\nFix it."],
        ["<local-command-stdout>ok</local-command-stdout>", None, "Fix it.", None, "Thanks."],
        ["Fix it.", None, "Please continue."],
    ],
)
def test_the_task_is_what_the_user_wrote(said):
    history = [{"role": "user" if text else "assistant", "content": text} for text in said]
    assert task_statement(Step.from_dict({**record(), "history": history})) == "Fix it."
