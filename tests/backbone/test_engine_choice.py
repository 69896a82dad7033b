"""Choosing vLLM in the settings. This needs no vLLM."""

from dataclasses import replace

import pytest

from examples import step
from raypruner.backbone.config import ContextConfig
from raypruner.backbone.prompts import PromptBuilder
from raypruner.commands.options import as_overrides
from raypruner.features.store import feature_key
from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.settings import ServeSettings
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.training.settings import JobSettings


def test_the_engine_is_the_users_choice_and_never_the_heads(head_folder, backbone, tmp_path):
    overrides = ["backbone.engine=vllm", "backbone.vllm_args=--quantization fp8"]
    settings = load_settings(ServeSettings, None, overrides + as_overrides(head=head_folder, backbone=backbone.model))
    saved = settings.saved_head()
    assert saved.backbone == replace(backbone, engine="vllm", vllm_args="--quantization fp8")
    saved.save(tmp_path)
    assert SavedHead.load(tmp_path).backbone == backbone
    as_before = load_settings(ServeSettings, None, [f"head={head_folder}", f"backbone={backbone.model}"])
    assert as_before.saved_head().backbone == backbone


@pytest.mark.parametrize("schema", [JobSettings, ServeSettings])
@pytest.mark.parametrize(
    ("override", "message"),
    [("backbone.engine=sglang", "'torch' or 'vllm'"), ("backbone.vllm_args=-O0", "vllm_args needs engine=vllm")],
)
def test_a_wrong_choice_is_named(schema, override, message):
    with pytest.raises(UserError, match=message):
        load_settings(schema, None, [override])


def test_features_that_vllm_may_have_quantized_are_stored_apart(backbone):
    prompt = PromptBuilder.load(backbone, ContextConfig()).build(step())
    choices = [{}, {"engine": "vllm"}, {"engine": "vllm", "vllm_args": "--quantization fp8"}]
    assert len({feature_key(replace(backbone, **choice), prompt) for choice in choices}) == 3


@pytest.mark.parametrize("recipe", ["qwen3-coder-next-vllm", "qwen3-coder-next-fp8"])
def test_the_recipes_give_vllm_room_for_their_window(recipe):
    settings = load_settings(JobSettings, recipe)
    assert settings.backbone.engine == "vllm"
    assert f"--max-model-len {settings.context.max_tokens + 1}" in settings.backbone.vllm_args
