"""The baselines that score with a pretrained model from transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.backbone.torch_engine.hardware import compute_dtype, default_device
from raypruner.backbone.torch_engine.loading import quiet_transformers
from raypruner.baselines.base import LineScorer, question, rank_by_share
from raypruner.baselines.settings import LongCodeZip, Rag, SelectiveContext
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.support.errors import UserError, summary
from raypruner.text.layout import Layout
from raypruner.text.lines import lines_at

_LONGEST_WINDOW = 2048
# Logs and listings have no functions to split at.
_LONGEST_CHUNK = 40


def load(key: str, name: str, kind: Any) -> tuple[Any, Any]:
    """Load the tokenizer, and the model as transformers' `kind`."""
    quiet_transformers()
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


class SelectiveContextScorer(LineScorer):
    """Selective Context, with lines as its units: those that surprise a language model least go."""

    def __init__(self, settings: SelectiveContext) -> None:
        self._model, self.threshold = LanguageModel("selective_context", settings.model), 1 - settings.rate

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        tokens, starts = self._model.encode(text := "".join(lines))
        parts = []
        for start in range(0, len(tokens), self._model.window):
            raise_if(should_stop)
            parts.append(self._model.surprisal([], tokens[start : start + self._model.window]))
        owners = lines_at(text, starts)
        totals, counts = (np.bincount(owners, weights, len(lines)) for weights in (torch.cat(parts).numpy(), None))
        return rank_by_share(totals / np.maximum(counts, 1), np.ones(len(lines)))


class LongCodeZipScorer(LineScorer):
    """LongCodeZip's ranking of functions: by how much each lowers the perplexity of the question."""

    def __init__(self, settings: LongCodeZip) -> None:
        self._model, self.threshold = LanguageModel("longcodezip", settings.model), 1 - settings.rate

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        starts = np.flatnonzero((np.arange(len(lines)) - Layout.of(step.output).blocks) % _LONGEST_CHUNK == 0)
        counts = np.diff(starts, append=len(lines))
        query = self._model.encode(f"\n\n{question(step)}")[0][: self._model.window // 2]
        surprisals, sizes = [], []
        for start, count in zip(starts, counts, strict=True):
            raise_if(should_stop)
            chunk = self._model.encode("".join(lines[start : start + count]))[0]
            surprisals.append(self._model.surprisal(chunk[: self._model.window - len(query)], query).mean().item())
            sizes.append(len(chunk))
        ranks = rank_by_share(-np.array(surprisals), np.array(sizes))
        ranks[ranks.argmax()] = 1  # the best chunk stays even if it is over the budget alone
        return ranks.repeat(counts)


class Reranker(LineScorer):
    """Retrieval: a reranker picks the windows of lines that best answer the question."""

    def __init__(self, settings: Rag) -> None:
        self._settings = settings
        self._tokenizer, self._model = load("rag", settings.model, transformers.AutoModelForSequenceClassification)

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        """The lines of the top windows score above one half."""
        size, overlap, top = self._settings.window, self._settings.overlap, self._settings.top
        windows = [slice(start, start + size) for start in range(0, max(len(lines) - overlap, 1), size - overlap)]
        relevance = []
        for window in windows:
            raise_if(should_stop)
            pair = self._tokenizer(question(step), "".join(lines[window]), truncation=True, return_tensors="pt")
            relevance.append(self._model(**pair.to(self._model.device)).logits[0, -1].item())
        scores = np.zeros(len(lines))
        for rank, index in enumerate(np.argsort(-np.array(relevance), kind="stable")):
            scores[windows[index]] = np.maximum(scores[windows[index]], top / (top + rank + 0.5))
        return scores
