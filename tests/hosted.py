"""Tiny backbones that can generate, with a random head."""

import asyncio
import json
from functools import cache

import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.identity import pin
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.generation.host import ChatEngine
from raypruner.generation.wire import ChatRequest, completion
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.token_head import Head, HeadConfig
from tiny import GRANITE_4, tiny_model, tokenizer


@cache
def small_granite():
    """Granite 4's tokenizer and template with only the commonest tokens, which is quick to load and to generate in."""
    real = tokenizer(GRANITE_4)
    parts = json.loads(real.backend_tokenizer.to_str())
    vocabulary = {token: number for token, number in parts["model"]["vocab"].items() if number < 3000}
    merges = [pair for pair in parts["model"]["merges"] if {*pair, "".join(pair)} <= vocabulary.keys()]
    parts["model"] |= {"vocab": vocabulary, "merges": merges}
    parts["added_tokens"] = [{**token, "id": 3000 + number} for number, token in enumerate(parts["added_tokens"])]
    backend = Tokenizer.from_str(json.dumps(parts))
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=real.chat_template, eos_token=real.eos_token)


def hosted_head(folder, model_type, layer=2, **changes):
    words = small_granite()
    shape = {"vocab_size": len(words), "eos_token_id": words.eos_token_id, "tie_word_embeddings": True}
    tiny_model(model_type, **shape, **changes).save_pretrained(folder)
    words.save_pretrained(folder)
    weights = Head(64, HeadConfig()).state_dict()
    weights["mlp.7.weight"] = torch.randn_like(weights["mlp.7.weight"])
    backbone = pin(BackboneConfig(str(folder), layer=layer, precision="float32"))
    return SavedHead(backbone, ContextConfig(thought=True), HeadConfig(), weights)


def scorer_for(saved):
    return saved.scorer(Backbone(load_model(saved.backbone, default_device()), cache_mb=64))


def engine_for(saved):
    scorer = scorer_for(saved)
    return ChatEngine(saved, scorer, scorer.engine), scorer


def ask(engine, messages, outputs=None, caller="", **fields):
    """The readings and the completion."""
    events = []
    engine.answer(ChatRequest.parse({"messages": messages, **fields}), outputs or {}, events.append, caller)

    async def chunks():
        for chunk in events[1:]:
            yield chunk

    return events[0], asyncio.run(completion(chunks()))
