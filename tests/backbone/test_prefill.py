"""Packed passes over shared prefixes against a plain pass per prompt. Uses the GPU where there is one."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raypruner.backbone.prompts import Prompt
from raypruner.backbone.torch_engine.fast_paths import PACKED_MODEL_TYPES
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.backbone.tree import plan_passes
from tiny import assert_as_close_as_stock_bfloat16, branching_prompts, plain_pass, tiny_model


def distinct_prefixes(prompts):
    return len({prompt[:stop].tobytes() for prompt in prompts for stop in range(1, len(prompt) + 1)})


def states(backbone, prompts):
    found = dict(backbone.hidden_states(prompts, [len(prompt) // 3 for prompt in prompts]))
    return [found[index] for index in range(len(prompts))]


@pytest.mark.parametrize("pass_tokens", [37, 4096])
@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES)
def test_shared_prefixes_give_the_features_of_a_plain_pass(model_type, pass_tokens):
    model, prompts = tiny_model(model_type), branching_prompts()
    expected = [plain_pass(model, prompt)[len(prompt) // 3 :] for prompt in prompts]
    backbone = Backbone(model, pass_tokens)
    torch.testing.assert_close(states(backbone, prompts), expected, atol=1e-4, rtol=1e-4)
    assert backbone.forwarded_tokens == distinct_prefixes(prompts) < sum(map(len, prompts)) / 2


def test_sliding_windows_hold_across_query_blocks():
    model, prompts = tiny_model("mimo_v2_flash"), branching_prompts(scale=9)[4:6]
    expected = [plain_pass(model, prompt)[len(prompt) // 3 :] for prompt in prompts]
    torch.testing.assert_close(states(Backbone(model, 4096), prompts), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model_type", ["granitemoe", "mimo_v2_flash", "qwen3_next"])
def test_gpu_kernels_are_as_close_to_float32_as_the_stock_ones(model_type):
    exact, prompts = tiny_model(model_type, initializer_range=0.1), branching_prompts(scale=5)
    backbone = Backbone(copy.deepcopy(exact).to("cuda", torch.bfloat16), 300)
    found = dict(backbone.hidden_states(prompts, [0] * len(prompts)))
    assert_as_close_as_stock_bfloat16(torch.cat([found[index] for index in range(len(prompts))]), exact, prompts)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [("gemma2", {}), ("granitemoehybrid", {"layer_types": ["mamba", "attention"] * 2, "mamba_d_state": 8})],
)
def test_other_families_get_a_plain_pass(model_type, changes):
    model, prompts = tiny_model(model_type, **changes), branching_prompts()[:3]
    expected = [plain_pass(model, prompt)[len(prompt) // 3 :] for prompt in prompts]
    backbone = Backbone(model)
    torch.testing.assert_close(states(backbone, prompts), expected)
    assert not backbone.packs


def test_each_chunk_of_a_long_output_sees_the_context():
    model = tiny_model("llama")
    context, output = np.split(np.random.default_rng(0).integers(3, 64, 110, dtype=np.int32), [20])
    expected = torch.cat([plain_pass(model, np.concatenate([context, part]))[20:] for part in np.split(output, 3)])
    backbone = Backbone(model)
    [(_, hidden)] = backbone.features([Prompt(context, output, np.zeros(90, np.int32), max_tokens=50)])
    torch.testing.assert_close(hidden, expected.bfloat16(), atol=1e-4, rtol=1e-2)
    assert backbone.forwarded_tokens == 110


def test_stopped_work_spoils_nothing():
    model, prompts = tiny_model("qwen3_next"), branching_prompts()
    expected = [plain_pass(model, prompt)[len(prompt) // 3 :] for prompt in prompts]
    backbone = Backbone(model, 37)
    with pytest.raises(TimeoutError):
        list(backbone.hidden_states(prompts, [0] * len(prompts), should_stop=lambda: True))
    assert backbone.forwarded_tokens == 0
    torch.testing.assert_close(states(backbone, prompts), expected, atol=1e-4, rtol=1e-4)


@given(st.lists(st.lists(st.sampled_from([1, 2, 256]), min_size=1, max_size=12), max_size=10), st.integers(1, 30))
def test_passes_hold_each_distinct_prefix_once_and_need_only_one_past_path(token_lists, pass_tokens):
    prompts = [np.array(tokens, np.int32) for tokens in token_lists]
    passes = plan_passes(prompts, pass_tokens)
    segments = [segment for segments in passes for segment in segments]
    assert sum(len(segment.tokens) for segment in segments) == distinct_prefixes(prompts)
    for index, tokens in enumerate(token_lists):
        assert [token for segment in segments if index in segment.prompts for token in segment.tokens] == tokens
    for members in passes:
        assert sum(len(segment.tokens) for segment in members) <= pass_tokens
        assert all(segment.parent in [None, *members, *members[0].ancestors()] for segment in members)


GROWTH = """
import psutil, torch
import raypruner.backbone.torch_engine.hardware

torch.set_num_threads(1)
weight, sizes = torch.ones(576, 576, dtype=torch.bfloat16), []
for rows in range(264, 200, -1):
    torch.nn.functional.linear(torch.ones(rows, 576, dtype=torch.bfloat16), weight)
    sizes.append(psutil.Process().memory_info().rss)
print((sizes[-1] - sizes[4]) / 2**20)
"""


def test_passes_of_new_shapes_leave_no_kernels_behind():
    """In a process of its own, since the caches' sizes are read once."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_CAPACITY")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    assert float(subprocess.check_output([sys.executable, "-c", GROWTH], env=environment)) < 4
