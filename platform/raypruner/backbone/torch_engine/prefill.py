"""Running prompts through a frozen backbone, each distinct prefix once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.engine import ShouldStop, never, raise_if
from raypruner.backbone.prompts import Prompt
from raypruner.backbone.torch_engine.attention import Packing
from raypruner.backbone.torch_engine.fast_paths import can_pack, enable_packing
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefix_cache import PrefixCache, PrefixTree, can_continue
from raypruner.backbone.tree import plan_passes

FEATURE_DTYPE = torch.bfloat16
# A GPU needs many tokens per expert to be busy. A CPU gains nothing past a few blocks of queries for each core.
_PASS_TOKENS = {"cuda": 32768, "cpu": 2048}
_process_tree = cache(PrefixTree)


class Backbone:
    """The torch `Engine`, in this process."""

    has_failed = False

    def __init__(
        self, model: Any, pass_tokens: int | None = None, cache_mb: float = 0, tree: PrefixTree | None = None
    ) -> None:
        """Take the model over (see `enable_packing`). Prefixes are kept in `tree`, or in a new one of `cache_mb`."""
        self.model, self.device = model, model.device
        self.pass_tokens = pass_tokens or _PASS_TOKENS[self.device.type]
        self.forwarded_tokens = self.reused_tokens = 0
        # Of a weight that ZeRO-3 has partitioned, this rank's part is `ds_tensor`.
        held = [
            *model.buffers(),
            *model.parameters(),
            *(p.ds_tensor for p in model.parameters() if hasattr(p, "ds_tensor")),
        ]
        self.rank_weight_bytes = sum(tensor.nbytes for tensor in held)
        self.packs = can_pack(model)
        if self.packs:
            enable_packing(model)
        self.tree = tree or PrefixTree(cache_mb)
        caches = self.tree.max_bytes and can_continue(model)
        self.prefixes = PrefixCache(model, self.tree, self.pass_tokens) if caches else None

    @classmethod
    def load(cls, backbone: BackboneConfig, pass_tokens: int | None, cache_mb: float) -> Self:
        return cls(load_model(backbone, default_device()), pass_tokens, tree=_process_tree(cache_mb))

    def features(self, prompts: Sequence[Prompt], should_stop: ShouldStop = never) -> Iterator[tuple[int, Tensor]]:
        chunks = [(index, chunk) for index, prompt in enumerate(prompts) for chunk in prompt.chunks()]
        starts = [len(prompts[index].context) for index, _ in chunks]
        marks = [prompts[index].marks for index, _ in chunks] if any(prompt.marks for prompt in prompts) else None
        finished: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for number, hidden in self.hidden_states([chunk for _, chunk in chunks], starts, should_stop, marks):
            index = chunks[number][0]
            finished[index][number] = hidden.to(FEATURE_DTYPE)
            if sum(map(len, finished[index].values())) == len(prompts[index].output):
                parts = finished.pop(index)
                yield index, _join([parts[number] for number in sorted(parts)])

    @torch.no_grad()
    def hidden_states(
        self,
        sequences: Sequence[np.ndarray],
        starts: Sequence[int],
        should_stop: ShouldStop = never,
        marks: Sequence[Sequence[int]] | None = None,
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield each sequence's index and its hidden states from `starts[index]` on, in the order that they finish.

        With each sequence's `marks` (see `PrefixCache.run`) they go through the prefix cache, if there is one.
        """
        if self.prefixes and marks is not None:
            for index, tokens in enumerate(sequences):
                yield index, self._continued(self.prefixes, tokens, starts[index], marks[index], should_stop)
            return

        if not self.packs:
            for index, tokens in enumerate(sequences):
                token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=self.device)[None]
                yield index, self._forward(token_ids, should_stop)[starts[index] :]
            return

        passes = plan_passes(sequences, self.pass_tokens)
        states: dict[int, Any] = {}
        parts: dict[int, list[Tensor]] = defaultdict(list)
        for segments, following in zip(passes, [*passes[1:], []], strict=False):
            packing = Packing(segments, following[0].ancestors() if following else [], states, self.device)
            hidden = self._forward(packing.token_ids(), should_stop, position_ids=packing.positions(), packing=packing)
            for segment in segments:
                for index in segment.prompts:
                    if starts[index] < segment.stop:
                        parts[index].append(hidden[packing.rows[segment]][max(0, starts[index] - segment.start) :])
                    if segment.stop == len(sequences[index]):
                        yield index, torch.cat(parts.pop(index))

    def _continued(
        self, prefixes: PrefixCache, tokens: np.ndarray, start: int, marks: Sequence[int], should_stop: ShouldStop
    ) -> Tensor:
        try:
            _, parts = prefixes.run(
                tokens, start, marks, lambda ids, cache: self._forward(ids, should_stop, cache=cache)
            )
        finally:
            self.reused_tokens = prefixes.reused_tokens
        return _join(parts)

    def _forward(self, token_ids: Tensor, should_stop: ShouldStop, **inputs: Any) -> Tensor:
        raise_if(should_stop)
        self.forwarded_tokens += token_ids.shape[1]
        return self._run_model(input_ids=token_ids, **inputs)

    def _run_model(self, **inputs: Any) -> Tensor:
        return self.model(use_cache="cache" in inputs, **inputs).last_hidden_state[0]


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
