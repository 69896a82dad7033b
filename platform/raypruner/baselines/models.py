"""The pretrained models that baselines score with."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from raypruner.backbone.torch_engine.hardware import compute_dtype, default_device
from raypruner.support.errors import UserError, summary

_LONGEST_WINDOW = 2048


def load(key: str, name: str, kind: Any) -> tuple[Any, Any]:
    """Load the tokenizer, and the model as transformers' `kind`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = default_device()
    try:
        model = kind.from_pretrained(name, dtype=compute_dtype("auto", device))
        return transformers.AutoTokenizer.from_pretrained(name), model.to(device).eval().requires_grad_(False)
    except (OSError, ValueError) as error:
        raise UserError(f"baseline.{key}.model: cannot load {name}: {summary(error)}") from None


class LanguageModel:
    def __init__(self, key: str, name: str) -> None:
        self._tokenizer, self._model = load(key, name, transformers.AutoModelForCausalLM)
        self.window = min(self._model.config.max_position_embeddings, _LONGEST_WINDOW) - 1

    def encode(self, text: str) -> tuple[list[int], list[int]]:
        """Return token ids, and the character at which each starts."""
        found = self._tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        return found["input_ids"], [start for start, _ in found["offset_mapping"]]

    def surprisal(self, context: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Return the surprisal of each of the tokens, after the context."""
        ids = torch.tensor([[self._tokenizer.eos_token_id, *context, *tokens]], device=self._model.device)
        logits = self._model(ids[:, :-1], logits_to_keep=len(tokens), use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits.float(), ids[0, -len(tokens) :], reduction="none").cpu()
