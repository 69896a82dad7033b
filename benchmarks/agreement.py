"""How far one engine's features lie from another's, beside the error that bfloat16 makes anyway."""

from dataclasses import replace

import torch

from raypruner.backbone.engine import load_engine


def features(engine, prompts):
    found = dict(engine.features(prompts))
    return [found[index].cpu() for index in range(len(prompts))]


def distance(found, expected):
    """The median relative error of a token. A mean would be that of the few that rounding sends to other experts."""
    found, expected = torch.cat(found).float(), torch.cat(expected).float()
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).median().item()


def torch_features(backbone, prompts):
    """Return them in bfloat16 and in float32."""
    on_torch = replace(backbone, engine="torch", vllm_args="")
    return [features(load_engine(replace(on_torch, precision=name)), prompts) for name in ("bfloat16", "float32")]


def agreement(found, narrow, exact):
    return {
        "vllm_to_torch": distance(found, narrow),
        "vllm_to_float32": distance(found, exact),
        "torch_to_float32": distance(narrow, exact),
    }
