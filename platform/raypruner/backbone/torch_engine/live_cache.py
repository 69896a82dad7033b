"""transformers' cache of the one sequence that is being run, in a form that can be taken apart and rebuilt."""

import inspect
from typing import Any

from torch import Tensor
from transformers.cache_utils import DummyLayer, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from raypruner.backbone.torch_engine.fast_paths import is_built_in, rescales_positions

# A test continues each of these from a copy of its state. Others may take only one token at a time from there.
RECURRENT_MODEL_TYPES = ("granitemoehybrid", "lfm2", "qwen3_next")
_ATTENTION = (DynamicLayer, DynamicSlidingWindowLayer)
_SPARE_TOKENS = 256


class RowLayer(DynamicLayer):
    """Keys and values with room to grow, where the stock layer copies all of them at every token.

    It keeps what has left a sliding window too, so that a sequence can go on from any token.
    """

    keys: Any
    values: Any

    def __init__(self, expected_tokens: int) -> None:
        super().__init__()
        self._expected, self._buffers = expected_tokens, list[Tensor]()

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        stop = start + key_states.shape[2]
        if not self._buffers or stop > self._buffers[0].shape[2]:
            size = max(stop, self._expected) + _SPARE_TOKENS
            self._buffers = [new.new_empty(*new.shape[:2], size, new.shape[3]) for new in (key_states, value_states)]
            if start:
                self._buffers[0][:, :, :start], self._buffers[1][:, :, :start] = self.keys, self.values
        self._buffers[0][:, :, start:stop], self._buffers[1][:, :, start:stop] = key_states, value_states
        self.keys, self.values = (buffer[:, :, :stop] for buffer in self._buffers)
        self.is_initialized, self.device = True, key_states.device
        return self.keys, self.values


def empty_cache(config: Any, expected_tokens: int) -> Any:
    cache: Any = DynamicCache(config=config)
    cache.layers = [RowLayer(expected_tokens) if type(layer) in _ATTENTION else layer for layer in cache.layers]
    return cache


def stateful_layers(cache: Any) -> dict[int, Any]:
    """Return the recurrent layers, which hold only the state after the last token and so cannot be cut."""
    return {index: layer for index, layer in enumerate(cache.layers) if not isinstance(layer, RowLayer | DummyLayer)}


def can_continue(model: Any) -> bool:
    """Whether a pass that goes on from a cache gives what one whole pass gives."""
    if not is_built_in(model) or rescales_positions(model.config):
        return False
    if "cache" not in inspect.signature(model.forward).parameters:
        return False
    try:
        recurrent = bool(stateful_layers(empty_cache(model.config, 0)))
    except KeyError:  # a kind of layer that only the model's own cache knows
        return False
    return not recurrent or model.config.model_type in RECURRENT_MODEL_TYPES
