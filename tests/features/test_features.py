"""The backbone's identity, the feature store and the extractor."""

import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from examples import corpus, step
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.identity import fit, pin
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.features.extract import Extractor
from raypruner.features.store import FeatureStore, feature_key
from raypruner.logs.step import Step
from raypruner.support.errors import UserError
from tiny import SMOLLM, assert_stored_features_match

CPU = torch.device("cpu")
STEPS = [Step.from_dict(item) for item in corpus(runs=2)]


@pytest.fixture(scope="module")
def prompts(backbone):
    return PromptBuilder.load(backbone, ContextConfig())


def extractor(config, prompts, store):
    return Extractor(config, prompts, lambda: Backbone(load_model(config, CPU), pass_tokens=300), store)


@pytest.mark.parametrize(
    ("model_type", "layer"), [("llama", None), ("llama", 2), ("qwen3_next", 3), ("mimo_v2_flash", 2)]
)
def test_stored_features_are_those_of_a_plain_pass_at_that_layer(save_backbone, prompts, tmp_path, model_type, layer):
    config = pin(BackboneConfig(str(save_backbone(model_type)), layer=layer, precision="float32"))
    result = extractor(config, prompts, FeatureStore(tmp_path)).extract([STEPS[:3], STEPS[3:]])
    assert_stored_features_match(FeatureStore(tmp_path), config, STEPS)
    assert result.forwarded_tokens < result.prompt_tokens
    assert len(load_model(config, CPU).layers) == (layer or 4)


def test_nothing_is_computed_twice(backbone, prompts, tmp_path):
    store = FeatureStore(tmp_path)
    first = extractor(backbone, prompts, store).extract([STEPS[:4], STEPS[:2]])
    assert (len(first.keys), first.computed_steps) == (6, 4)
    assert extractor(backbone, prompts, store).extract([STEPS]).computed_steps == 2
    rerun = Extractor(backbone, prompts, lambda: pytest.fail("the model was loaded"), store).extract([STEPS])
    assert (rerun.keys[:4], rerun.forwarded_tokens) == (first.keys[:4], 0)


def test_the_key_follows_all_that_decides_the_features(backbone, prompts):
    changes = [{}, {"revision": "other"}, {"layer": 2}, {"precision": "bfloat16"}, {"trust_remote_code": True}]
    keys = [feature_key(replace(backbone, **change), prompts.build(step())) for change in changes]
    keys += [feature_key(backbone, prompts.build(other)) for other in (step("x"), step(task="y"), step(command="z"))]
    for context in (ContextConfig(thought=True), ContextConfig(mode="short"), ContextConfig(max_tokens=256)):
        keys.append(feature_key(backbone, PromptBuilder.load(backbone, context).build(step())))
    assert len(set(keys)) == len(keys)
    assert feature_key(replace(backbone, model="/moved"), prompts.build(step(kept_frags=[1]))) == keys[0]


def edited_copy(backbone, folder, edit):
    shutil.copytree(backbone.model, folder)
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    edit(weights)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return pin(BackboneConfig(str(folder), precision="float32"))


def test_non_finite_features_are_an_error_and_are_not_stored(backbone, prompts, tmp_path):
    broken = edited_copy(backbone, tmp_path / "model", lambda weights: weights["norm.weight"].fill_(torch.nan))
    assert broken.revision != backbone.revision
    with pytest.raises(UserError, match="non-finite"):
        extractor(broken, prompts, FeatureStore(tmp_path / "store")).extract([STEPS])
    assert not list((tmp_path / "store").rglob("*.safetensors"))


def test_a_missing_weight_is_an_error(backbone, tmp_path):
    with pytest.raises(UserError, match=r"lacks the weight norm\.weight"):
        load_model(edited_copy(backbone, tmp_path / "model", lambda weights: weights.pop("norm.weight")), CPU)


def test_a_damaged_feature_file_is_named(backbone, prompts, tmp_path):
    store = FeatureStore(tmp_path)
    [key] = extractor(backbone, prompts, store).extract([STEPS[:1]]).keys
    store.path(key).write_bytes(store.path(key).read_bytes()[:-10])
    with pytest.raises(UserError, match=f"{key}.*cut short"):
        store.read([key])


def test_a_hub_model_is_pinned_to_a_commit_and_caps_the_window():
    pinned = pin(BackboneConfig(SMOLLM))
    assert len(bytes.fromhex(pinned.revision)) == 20
    assert fit(pinned, ContextConfig()).max_tokens == 8192
    with pytest.raises(UserError, match=r"backbone\.layer: is 31, but .* has 30 layers"):
        fit(replace(pinned, layer=31), ContextConfig())


def test_a_missing_model_is_named(tmp_path):
    for model in (tmp_path, tmp_path / "absent"):
        with pytest.raises(UserError, match=rf"^backbone\.model: {model}[^\n]*$"):
            pin(BackboneConfig(str(model)))
