"""The whole backbone with its LM head: a prefill that shows the head's layer, and transformers' generation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import StoppingCriteriaList

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.backbone.torch_engine.fast_paths import can_pack, enable_packing
from raypruner.backbone.torch_engine.live_cache import can_continue
from raypruner.backbone.torch_engine.loading import load_language_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.backbone.torch_engine.prefix_cache import PrefixCache
from raypruner.generation.request import ChatRequest

_GREEDY_BELOW = 1e-3


class LanguageModel:
    def __init__(self, config: BackboneConfig, backbone: Backbone) -> None:
        self.model = load_language_model(config, backbone.model)
        self._body = self.model.base_model
        if can_pack(self._body):
            enable_packing(self._body)
        cut_short = config.layer is not None and config.layer < self.model.config.num_hidden_layers
        self._head_layer = self._body.layers[(config.layer or 0) - 1] if cut_short else self._body
        self.prefixes = (
            PrefixCache(self._body, backbone.tree, backbone.pass_tokens) if can_continue(self._body) else None
        )

    @torch.no_grad()
    def prefill(
        self, tokens: np.ndarray, start: int, marks: Sequence[int], scope: str, should_stop: ShouldStop
    ) -> tuple[Any, list[Tensor], int]:
        """Return a cache of all but the last token, the head's layer from `start` on, and the tokens that were reused.

        A model that cannot go on from a cache leaves all to `generate`.
        """
        if not self.prefixes or len(tokens) == 1:
            return None, [], 0
        seen: list[Any] = []

        def forward(token_ids: Tensor, cache: Any) -> Tensor:
            raise_if(should_stop)
            self._body(input_ids=token_ids, cache=cache, use_cache=True)
            output = seen.pop()
            return (output if isinstance(output, Tensor) else output[0])[0]

        before = self.prefixes.reused_tokens
        with self._head_layer.register_forward_hook(lambda _module, _inputs, output: seen.append(output)):
            cache, parts = self.prefixes.run(tokens[:-1], start, [*marks, len(tokens) - 1], forward, scope)
        return cache, parts, self.prefixes.reused_tokens - before

    def generate(
        self, tokens: np.ndarray, cache: Any, limit: int, request: ChatRequest, add: Callable[[int], bool], scope: str
    ) -> None:
        """`add` takes each new token, and says whether to stop. A streamer would hear of it one pass too late."""

        def is_done(token_ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([add(int(token_ids[0, -1]))], device=token_ids.device)

        token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=self.model.device)[None]
        with torch.random.fork_rng(enabled=request.seed is not None):
            if request.seed is not None:
                torch.manual_seed(request.seed)
            sequences = self.model.generate(
                token_ids,
                attention_mask=torch.ones_like(token_ids),
                max_new_tokens=limit,
                stopping_criteria=StoppingCriteriaList([is_done]),
                num_beams=1,
                return_dict_in_generate=False,
                **self._sampling(request),
                **({} if cache is None else {"cache": cache, "cache_implementation": None, "use_cache": True}),
            )
        if self.prefixes and cache is not None:  # the next request will hold this reply
            self.prefixes.keep(cache, sequences[0, :-1].int().cpu().numpy(), scope)

    def end_tokens(self) -> set[int]:
        ends = self.model.generation_config.eos_token_id
        return set() if ends is None else {ends} if isinstance(ends, int) else set(ends)

    def _sampling(self, request: ChatRequest) -> dict[str, Any]:
        """What the request leaves open is as the model's makers set it."""
        given = request.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        if min(given.values(), default=1) < _GREEDY_BELOW:
            return {"do_sample": False}
        # Unless told otherwise, transformers samples from the top 50 tokens only.
        return {**given, **({"do_sample": True} if given else {}), "top_k": self.model.generation_config.top_k or 0}
