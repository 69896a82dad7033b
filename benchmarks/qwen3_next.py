"""Four layers of Qwen3-Next with random weights, as stock transformers runs them."""

import copy
import importlib
import sys
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoConfig, AutoModel

from benchmarks import baseline
from benchmarks.timing import report

# transformers binds flash-linear-attention at import if it can. Hidden then, the baseline stays stock.
sys.modules["fla"] = None
modeling = importlib.import_module("transformers.models.qwen3_next.modeling_qwen3_next")
del sys.modules["fla"]

LAYERS, PAPER_LAYERS = 4, 48
_TINY = {
    "hidden_size": 64, "head_dim": 16, "num_attention_heads": 4, "num_experts": 8, "num_experts_per_tok": 2,
    "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "linear_key_head_dim": 16,
    "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 4, "initializer_range": 0.1,
}  # fmt: skip


def build(device, tiny):
    """The config's defaults are the 80B model's widths."""
    torch.manual_seed(0)
    config = AutoConfig.for_model("qwen3_next", num_hidden_layers=LAYERS, **(_TINY if tiny else {}))
    with device:
        model = AutoModel.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # as initialised, the state is forgotten at once and a leak would not show
            weight.uniform_(-7, -2)
    return model


@contextmanager
def stock_with_fla():
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    def kernel(*tensors, g, beta, **_):
        return chunk_gated_delta_rule(*tensors, g=g, beta=beta, use_qk_l2norm_in_kernel=True)

    with patch.object(modeling, "torch_chunk_gated_delta_rule", kernel):
        yield


def flops(model, prompt_length):
    """Of the weights that a token uses and of causal attention. The recurrence is left out."""
    config, active = model.config, 0
    for name, weight in model.layers.named_parameters():
        active += weight.numel() * (config.num_experts_per_tok / config.num_experts if ".experts." in name else 1)
    attention = config.layer_types.count("full_attention") * config.num_attention_heads * config.head_dim
    return 2 * active * prompt_length + 2 * attention * prompt_length**2


def check_features(model, backbone, length):
    """Relative errors against stock transformers in float32, on the first tokens after each kind of boundary."""
    rng = np.random.default_rng(1)

    def text(count):
        return rng.integers(0, model.config.vocab_size, count, dtype=np.int32)

    trunk, tail = text(length), length // 16
    cases = {
        "packed beside other prompts": [text(tail) for _ in range(3)],
        "branching off a shared prefix": [np.concatenate([trunk[:cut], text(tail)]) for cut in (length // 3, length)],
        "continued from an earlier pass": [np.concatenate([trunk, text(tail)])],
    }
    exact, usual_pass = copy.deepcopy(model).float(), backbone.pass_tokens
    for name, prompts in cases.items():
        # One token short of the prompt, the pass size splits it into two equal passes.
        continued = name.startswith("continued")
        window = slice(len(prompts[0]) // 2, len(prompts[0]) // 2 + tail) if continued else slice(-tail, None)
        backbone.pass_tokens = len(prompts[0]) - 1 if continued else usual_pass
        ours = dict(backbone.hidden_states(prompts, [0] * len(prompts)))
        expected = torch.cat([baseline.forward(exact, prompt)[window] for prompt in prompts])

        def error(parts, expected=expected):
            # The median over tokens, since in bfloat16 rounding sends a few of them to other experts.
            return float(((torch.cat(parts).float() - expected).norm(dim=1) / expected.norm(dim=1)).median())

        our_error = error([ours[index][window] for index in range(len(prompts))])
        stock_error = error([baseline.forward(model, prompt)[window] for prompt in prompts])
        # What the error would be if the state before the boundary were wrong.
        spoiled = error([baseline.forward(model, np.concatenate([text(tail), p[window]]))[tail:] for p in prompts])
        report(f"relative error, {name}", ours=our_error, stock_bfloat16=stock_error, wrong_context=spoiled)
        if not our_error < 1.25 * stock_error:
            raise SystemExit(f"features {name} are further from float32 than stock bfloat16 is")
    backbone.pass_tokens = usual_pass
