"""Running prompts through a frozen backbone, each distinct prefix once."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from raypruner.backbone.prompts import Prompt
from raypruner.backbone.torch_engine.fast_paths import can_pack, enable_packing
from raypruner.backbone.torch_engine.live_cache import can_continue
from raypruner.backbone.torch_engine.packing import Packing
from raypruner.backbone.torch_engine.prefix_cache import PrefixCache
from raypruner.backbone.tree import plan_passes

FEATURE_DTYPE = torch.bfloat16
# A GPU needs many tokens per expert to be busy. A CPU gains nothing past a few blocks of queries for each core.
_PASS_TOKENS = {"cuda": 32768, "cpu": 2048}


class FeatureSource(Protocol):
    """A backbone in this process, or a group of ranks."""

    device: torch.device
    forwarded_tokens: int
    reused_tokens: int
    rank_weight_bytes: int

    def features(self, prompts: Sequence[Prompt], deadline: float | None = None) -> Iterator[tuple[int, Tensor]]: ...


class Backbone:
    def __init__(self, model: Any, pass_tokens: int | None = None, cache_mb: float = 0) -> None:
        """Takes the model over: see `enable_packing`. `cache_mb` caps the prefixes kept from call to call."""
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
        self.prefixes = PrefixCache(model, cache_mb, self.pass_tokens) if cache_mb and can_continue(model) else None

    def features(self, prompts: Sequence[Prompt], deadline: float | None = None) -> Iterator[tuple[int, Tensor]]:
        """Each prompt's index and the features of its output tokens, in the order that they finish."""
        chunks = [(index, chunk) for index, prompt in enumerate(prompts) for chunk in prompt.chunks()]
        starts = [len(prompts[index].context) for index, _ in chunks]
        # The cache runs one prompt at a time. Short contexts have too little in it to give up a shared pass for.
        short = all(max(prompt.marks, default=0) < len(prompt.context) for prompt in prompts)
        marks = None if short and self.packs and len(prompts) > 1 else [prompts[index].marks for index, _ in chunks]
        finished: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for number, hidden in self.hidden_states([chunk for _, chunk in chunks], starts, deadline, marks):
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
        deadline: float | None = None,
        marks: Sequence[Sequence[int]] | None = None,
    ) -> Iterator[tuple[int, Tensor]]:
        """Each sequence's index and its hidden states from `starts[index]` on, in the order that they finish.

        Raises TimeoutError between passes once `time.monotonic()` is past the deadline.
        With each sequence's `marks` (see `PrefixCache.run`) they go through the prefix cache, if there is one.
        """
        if self.prefixes and marks is not None:
            for index, tokens in enumerate(sequences):
                yield index, self._continued(self.prefixes, tokens, starts[index], marks[index], deadline)
            return

        if not self.packs:
            for index, tokens in enumerate(sequences):
                token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=self.device)[None]
                yield index, self._forward(token_ids, deadline)[starts[index] :]
            return

        passes = plan_passes(sequences, self.pass_tokens)
        states: dict[int, Any] = {}
        parts: dict[int, list[Tensor]] = defaultdict(list)
        for segments, following in zip(passes, [*passes[1:], []], strict=False):
            packing = Packing(segments, following[0].ancestors() if following else [], states, self.device)
            hidden = self._forward(packing.token_ids(), deadline, position_ids=packing.positions(), packing=packing)
            for segment in segments:
                for index in segment.prompts:
                    if starts[index] < segment.stop:
                        parts[index].append(hidden[packing.rows[segment]][max(0, starts[index] - segment.start) :])
                    if segment.stop == len(sequences[index]):
                        yield index, torch.cat(parts.pop(index))

    def _continued(
        self, prefixes: PrefixCache, tokens: np.ndarray, start: int, marks: Sequence[int], deadline: float | None
    ) -> Tensor:
        try:
            _, parts = prefixes.run(tokens, start, marks, lambda ids, cache: self._forward(ids, deadline, cache=cache))
        finally:
            self.reused_tokens = prefixes.reused_tokens
        return _join(parts)

    def _forward(self, token_ids: Tensor, deadline: float | None, **inputs: Any) -> Tensor:
        if deadline is not None and time.monotonic() > deadline:
            raise TimeoutError
        self.forwarded_tokens += token_ids.shape[1]
        return self._run_model(input_ids=token_ids, **inputs)

    def _run_model(self, **inputs: Any) -> Tensor:
        return self.model(use_cache="cache" in inputs, **inputs).last_hidden_state[0]


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
