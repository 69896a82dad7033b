"""Tiny random backbones. They prove mechanics, never quality."""

import copy
from functools import cache

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from raypruner.backbone.config import ContextConfig
from raypruner.backbone.prompts import PromptBuilder
from raypruner.features.store import feature_key

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_4, GRANITE_MOE = "ibm-granite/granite-4.0-350m", "ibm-granite/granite-3.1-1b-a400m-instruct"
TEMPLATES = {
    "trims": "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>{% endfor %}",
    "refuses tools": "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}",
    "needs a user first": "{% if messages[0].role != 'user' %}{{ raise_exception('user first') }}{% endif %}"
    "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
}
_BASE = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 16384,
    # Large enough for the context to move the features far more than any tolerance.
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHAPES = {
    "gemma3_text": {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "granitemoe": {"num_local_experts": 8, "num_experts_per_tok": 2, "attention_multiplier": 0.25},
    "granitemoehybrid": {
        "layer_types": ["attention"] * 4,
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
        "mamba_n_heads": 8,
    },
    "mimo_v2_flash": {
        **_EXPERTS,
        "n_routed_experts": 8,
        "head_dim": 24,
        "v_head_dim": 16,
        "sliding_window": 7,
        "layer_types": ["full_attention", "sliding_attention"] * 2,
        "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    },
    "mistral": {"sliding_window": 7},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_moe": {**_EXPERTS, "num_experts": 8},
    "qwen3_next": {
        **_EXPERTS,
        "num_experts": 8,
        "shared_expert_intermediate_size": 32,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


@cache
def tokenizer(name):
    loaded = AutoTokenizer.from_pretrained(SMOLLM if name in TEMPLATES else name)
    loaded.chat_template = TEMPLATES.get(name, loaded.chat_template)
    return loaded


def tiny_model(model_type, seed=0, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **{**_BASE, **SHAPES.get(model_type, {}), **changes})
    model = AutoModel.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("sinks"):
            weight.normal_()
        elif name.endswith("A_log"):  # as initialised, the recurrent state is forgotten within a token or two
            weight.uniform_(-6, -2)
        elif "norm" in name:
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model


@torch.no_grad()
def plain_pass(model, tokens, layer=-1):
    token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=model.device)[None]
    return model(token_ids, use_cache=False, output_hidden_states=True).hidden_states[layer][0]


def branching_prompts(scale=1):
    """Two runs with one opening and a branch at each turn; a prefix, a twin, a one-token turn and a stranger."""
    rng = np.random.default_rng(0)

    def text(length):
        return rng.integers(3, 64, length * scale, dtype=np.int32)

    opening, prompts = text(9), [text(30)]
    for _ in range(2):
        history = np.concatenate([opening, text(11)])
        for turn in (17, 1, 2, 70):
            prompts.append(np.concatenate([history, text(13)]))
            history = np.concatenate([history, text(turn)[: turn if turn < 3 else None]])
        prompts += [history, history[:-5], history.copy()]
    return prompts


def assert_stored_features_match(store, backbone, steps):
    """To 1e-4 of a plain pass of the whole model, before the store rounded them to 16 bits."""
    model = AutoModel.from_pretrained(backbone.model, dtype=torch.float32)
    for prompt in map(PromptBuilder.load(backbone, ContextConfig()).build, steps):
        expected = plain_pass(model, prompt.tokens(), backbone.layer or -1)[len(prompt.context) :]
        stored, _ = store.read([feature_key(backbone, prompt)])
        assert stored.hidden.dtype == torch.bfloat16
        assert (stored.hidden >= (expected - 1e-4).bfloat16()).all()
        assert (stored.hidden <= (expected + 1e-4).bfloat16()).all()
        assert stored.token_lines.tolist() == prompt.token_lines.tolist()
    return model


def assert_as_close_as_stock_bfloat16(states, exact, prompts):
    expected = torch.cat([plain_pass(exact, prompt) for prompt in prompts])
    stock = copy.deepcopy(exact).to("cuda", torch.bfloat16)

    def error(found):  # the median, since rounding sends a few tokens to other experts
        return ((found.float().cpu() - expected).norm(dim=1) / expected.norm(dim=1)).median()

    assert error(states) < min(1.5 * error(torch.cat([plain_pass(stock, prompt) for prompt in prompts])), 0.1)
