"""What the tests of vLLM share: tiny backbones that it can load, and a look into its worker."""

import os

import torch
from transformers import AutoModelForCausalLM

from hosted import small_granite
from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.identity import pin
from tiny import tiny_model

# Compiling would take minutes on a CPU.
ARGS = "--enforce-eager --worker-extension-cls vllm_probe.Probe --kv-cache-memory-bytes 268435456 --max-model-len 4097"
# vLLM's kernels know no narrower heads, or halves of an expert.
_WIDTHS = {
    "qwen3_moe": {"moe_intermediate_size": 64},
    "qwen3_next": {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 128},
}


class Probe:
    """vLLM mixes this into the worker."""

    def record_passes(self):
        """Note each request's first position and token count, for the passes in which any states are wanted."""
        self.recorded, capture = [], type(self)._capture

        def recording(scheduled):
            running = scheduled.scheduled_cached_reqs
            starts = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
            starts |= {new.req_id: new.num_computed_tokens for new in scheduled.scheduled_new_reqs}
            self.recorded.append(
                {name: (starts[name], count) for name, count in scheduled.num_scheduled_tokens.items()}
            )
            capture(self, scheduled)

        self._capture = recording

    def recorded_passes(self):
        return self.recorded

    def held_captures(self):
        return len(self._captures.open) + len(self._captures.finished)

    def running_requests(self):
        return len(self.model_runner.requests)

    def crash(self):
        os._exit(1)


def probe(engine, method):
    return engine.submit(engine.llm.collective_rpc(method)).result()[0]


def tiny_backbone(folder, model_type, **settings):
    words = small_granite()
    shape = {"vocab_size": len(words), "eos_token_id": words.eos_token_id, "head_dim": 32, "initializer_range": 0.08}
    body = tiny_model(model_type, **shape | _WIDTHS.get(model_type, {}))
    model = AutoModelForCausalLM.from_config(body.config)
    model.base_model.load_state_dict(body.state_dict())
    model.to(torch.bfloat16).save_pretrained(folder)
    words.save_pretrained(folder)
    return pin(BackboneConfig(str(folder), precision="bfloat16", **settings))
