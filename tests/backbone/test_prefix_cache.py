"""Prefixes kept from call to call, against a plain pass per prompt."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from examples import listing, run_records
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.engine import load_engine, never
from raypruner.backbone.prompts import Prompt, PromptBuilder
from raypruner.backbone.torch_engine.fast_paths import PACKED_MODEL_TYPES
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.backbone.torch_engine.prefix_cache import RECURRENT_MODEL_TYPES
from raypruner.backbone.tree import common_length
from raypruner.logs.step import Step
from tiny import GRANITE_4, SMOLLM, plain_pass, tiny_model, tokenizer

MAMBA = {"layer_types": ["mamba", "attention"] * 2, "mamba_d_state": 8, "mamba_chunk_size": 16}
FAMILIES = [
    *((model_type, {}) for model_type in PACKED_MODEL_TYPES),
    ("gemma2", {"sliding_window": 7}),
    ("granitemoehybrid", MAMBA),
    ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}),
]


def text(seed, length):
    return np.random.default_rng(seed).integers(3, 64, length, dtype=np.int32)


def read(backbone, tokens, start, marks, should_stop=never):
    """The hidden states, and how many tokens they took."""
    before = backbone.forwarded_tokens
    [(_, hidden)] = backbone.hidden_states([tokens], [start], should_stop, [marks])
    return hidden, backbone.forwarded_tokens - before


@cache
def reference(model_type):
    return tiny_model(model_type)


def check(backbone, tokens, start, marks=None, model=None):
    hidden, forwarded = read(backbone, tokens, start, marks or [start, len(tokens)])
    expected = plain_pass(model or reference(backbone.model.config.model_type), tokens)[start:]
    torch.testing.assert_close(hidden, expected, atol=2e-4, rtol=1e-4)
    return forwarded


def held_bytes(nodes):
    """Counted from the storages, so that a view of something larger shows."""
    total = 0
    for node in nodes.values():
        states = [*(layer.conv_states for layer in (node.snapshot or {}).values())]
        states += [layer.recurrent_states for layer in (node.snapshot or {}).values()]
        tensors = [tensor for group in (*node.rows.values(), *map(dict.values, states)) for tensor in group]
        total += sum(tensor.untyped_storage().nbytes() for tensor in tensors) + held_bytes(node.children)
    return total


@pytest.mark.parametrize(("model_type", "changes"), FAMILIES)
def test_a_warm_turn_forwards_only_new_tokens(model_type, changes):
    assert set(RECURRENT_MODEL_TYPES) <= {name for name, _ in FAMILIES}
    model, backbone = tiny_model(model_type, **changes), Backbone(tiny_model(model_type, **changes), 37, cache_mb=9)
    first = text(0, 90)
    assert check(backbone, first, 50, model=model) == 90
    assert check(backbone, np.concatenate([first, text(1, 30)]), 100, model=model) == 30
    assert check(backbone, np.concatenate([first, [1]]), 90, model=model) == 1
    # The first output, pruned: far back, past any window and any later recurrent state.
    assert check(backbone, np.concatenate([first[:50], [1], text(2, 29)]), 60, model=model) == 30
    assert check(backbone, first, 50, model=model) == 40
    assert backbone.reused_tokens == 90 + 90 + 50 + 50


@pytest.mark.parametrize(("model_type", "second"), [("mimo_v2_flash", 20), ("qwen3_next", 53)])
def test_runs_that_share_a_system_prompt_come_to_share_its_states(model_type, second):
    backbone = Backbone(tiny_model(model_type), cache_mb=9)
    runs = [np.concatenate([text(0, 33), [number], text(number, 19)]) for number in (3, 4, 5)]
    assert [check(backbone, tokens, 45) for tokens in runs] == [53, second, 20]


@pytest.mark.parametrize("name", [SMOLLM, GRANITE_4])
@pytest.mark.parametrize("thought", [False, True])
@pytest.mark.parametrize("pruned", [False, True])
def test_a_recurrent_backbone_has_a_snapshot_where_the_next_request_parts(name, thought, pruned):
    builder = PromptBuilder(tokenizer(name), ContextConfig(thought=thought))
    backbone = Backbone(tiny_model("qwen3_next"), cache_mb=99)
    previous = None
    for record in run_records(0, turns=3, lines=6):
        for message in record["history"]:
            if pruned and message["role"] == "tool":
                message["content"] = "(filtered 5 lines: 1-5)\n" + listing(1)
        prompt = builder.build(Step.from_dict(record))
        before = backbone.forwarded_tokens
        list(backbone.features([replace(prompt, context=prompt.context % 61, output=prompt.output % 61)]))
        if previous:
            new = len(prompt.tokens()) - common_length(previous.tokens(), prompt.tokens())
            # Where the thought is new, the template's few tokens between two messages run again.
            assert new <= backbone.forwarded_tokens - before <= new + (0 if thought else 9)
        previous = prompt


def test_a_short_context_takes_no_room_in_the_cache():
    builder = PromptBuilder(tokenizer(SMOLLM), ContextConfig(mode="short", thought=True))
    backbone = Backbone(tiny_model("llama", vocab_size=len(tokenizer(SMOLLM))), cache_mb=9)
    assert len(list(backbone.features([builder.build(Step.from_dict(run_records(0)[2]))]))) == 1
    assert backbone.tree.held_bytes == 0


def test_the_engines_of_a_process_share_one_cap_and_no_states(save_backbone):
    configs = [BackboneConfig(str(save_backbone(seed=seed, vocab_size=64)), precision="float32") for seed in (0, 1)]
    first, second = (load_engine(config, cache_mb=0.25) for config in configs)  # 1 KiB a token
    assert check(first, text(0, 100), 90) == check(second, text(0, 100), 90, model=tiny_model("llama", 1)) == 100
    assert check(first, text(0, 100), 90) == 10
    check(second, text(1, 200), 90, model=tiny_model("llama", 1))
    assert check(first, text(0, 100), 90) == 100


@pytest.mark.parametrize(("marks", "passes"), [((), 1), ((10, 20, 30), 3)])
def test_short_contexts_that_come_together_share_a_pass(marks, passes):
    backbone, seen = Backbone(tiny_model("llama"), cache_mb=9), []
    backbone.model.register_forward_hook(lambda *_: seen.append(1))
    prompts = [Prompt(text(run, 20), text(9, 10), np.zeros(10, np.int32), 99, marks) for run in range(3)]
    assert len(list(backbone.features(prompts))) == 3 and len(seen) == passes


@pytest.mark.parametrize("model_type", ["gemma3_text", "qwen3_next"])
@pytest.mark.parametrize("failure", ["stop", "error"])
def test_a_failure_keeps_the_passes_that_were_through_and_spoils_nothing(model_type, failure):
    backbone, tokens = Backbone(tiny_model(model_type), 20, cache_mb=9), text(0, 100)

    def fail(*_):
        if backbone.forwarded_tokens == 60:
            raise MemoryError  # two layers have taken this pass in, and two have not

    hook = backbone.model.layers[2].register_forward_pre_hook(fail)
    with pytest.raises(TimeoutError if failure == "stop" else MemoryError):
        read(backbone, tokens, 80, [80, 100], lambda: failure == "stop" and backbone.forwarded_tokens == 40)
    hook.remove()
    assert check(backbone, tokens, 80) == 60


@settings(max_examples=15)
@given(
    st.sampled_from(["mistral", "qwen3_next"]),
    st.sampled_from([0.001, 0.05, 0.12]),
    st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=5), min_size=3, max_size=7),
)
def test_any_requests_get_the_right_states_within_the_cap(model_type, megabytes, requests):
    backbone = Backbone(tiny_model(model_type), cache_mb=megabytes)
    tree = backbone.prefixes.tree
    for blocks in requests:
        tokens = np.concatenate([np.concatenate([text(9, 4), text(block, 9)]) for block in blocks])
        check(backbone, tokens, len(tokens) - 6)
        assert held_bytes(tree._roots) <= tree.held_bytes <= megabytes * 2**20


def test_the_run_that_was_used_longest_ago_goes_first():
    backbone = Backbone(tiny_model("llama"), cache_mb=0.25)  # 1 KiB a token
    runs = [np.concatenate([[number], text(number, 99)]) for number in range(3)]
    assert [check(backbone, runs[number], 90) for number in (0, 1, 0, 2, 0, 1)] == [100, 100, 10, 100, 10, 100]


def test_old_snapshots_give_way_so_that_a_long_run_stays_warm():
    backbone, tokens = Backbone(tiny_model("qwen3_next"), cache_mb=0.2), text(0, 100)  # about 7 snapshots
    assert [check(backbone, tokens[:stop], stop - 5) for stop in range(10, 101, 10)] == [10] * 10


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("llama", {"max_position_embeddings": 32, "rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
        ("mamba", {}),
    ],
)
def test_backbones_that_cannot_go_on_from_a_cache_start_anew(model_type, changes):
    backbone = Backbone(tiny_model(model_type, **changes), cache_mb=9)
    for stop in (20, 60):
        assert check(backbone, text(0, 60)[:stop], stop - 5, model=tiny_model(model_type, **changes)) == stop


def test_it_is_off_unless_asked_for():
    backbone = Backbone(tiny_model("llama"))
    assert [check(backbone, text(0, 30), 20) for _ in range(2)] == [30, 30]
