"""The baselines that score with a pretrained model in this process."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.backbone.torch_engine.hardware import compute_dtype, default_device
from raypruner.backbone.torch_engine.loading import quiet_transformers
from raypruner.baselines.base import LineScorer, question, rank_by_share
from raypruner.baselines.settings import LlmLingua2, LongCodeZip, Rag, SelectiveContext
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.support.errors import UserError, summary
from raypruner.text.layout import Layout
from raypruner.text.lines import lines_at

_LONGEST_WINDOW = 2048
# Logs and listings have no functions to split at.
_LONGEST_CHUNK = 40
_LINGUA_WINDOW = 508
# A longer line is scored by its start.
_LINE_CHARS = 400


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


class LlmLingua2Scorer(LineScorer):
    """LLMLingua-2, by its makers' package. It scores tokens, and a line gets their mean."""

    def __init__(self, settings: LlmLingua2) -> None:
        try:
            from llmlingua import PromptCompressor
        except ImportError:
            raise UserError("llmlingua2 needs its package: install raypruner[baselines]") from None
        quiet_transformers()
        self.budget, device = settings.rate, default_device().type
        try:  # its own default runs the model's code
            self._compressor = PromptCompressor(
                settings.model, device, {"trust_remote_code": False}, use_llmlingua2=True
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"baseline.llmlingua2: cannot load {settings.model} or tiktoken: {summary(error)}"
            ) from None

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        # Its mark for a line break reads [NEW0], and tiktoken refuses <|endoftext|>.
        texts = [line[:_LINE_CHARS].rstrip("\n").replace("[NEW", "[ NEW").replace("<|", "< |") + "\n" for line in lines]
        means: list[float] = []
        for piece in self._pieces(texts):
            raise_if(should_stop)
            means += self._line_means(piece)
        return np.array(means)

    def _pieces(self, texts: list[str]) -> Iterator[str]:
        """Yield pieces that fit one window. Where the package splits a text itself, it can lose a line break."""
        piece, room = "", _LINGUA_WINDOW
        for text, ids in zip(texts, self._compressor.tokenizer(texts)["input_ids"], strict=True):
            if piece and len(ids) - 1 > room:
                yield piece
                piece, room = "", _LINGUA_WINDOW
            piece, room = piece + text, room - (len(ids) - 1)  # a line break in place of the two outer tokens
        yield piece

    def _line_means(self, piece: str) -> list[float]:
        """The package hands back text alone, so the probabilities are taken from its model on the way."""
        seen = []
        with self._compressor.model.register_forward_hook(lambda *call: seen.append(call[2:]), with_kwargs=True):
            self._compressor.compress_prompt_llmlingua2([piece], rate=self.budget, force_tokens=["\n"])
        [(given, answer)] = seen
        ids, chances = given["input_ids"][0, 1:].cpu().numpy(), answer.logits[0, 1:].softmax(1)[:, 1].cpu().numpy()
        ends = np.flatnonzero(ids == self._compressor.tokenizer.convert_tokens_to_ids("[NEW0]"))
        return [float(chances[start + 1 : max(end, start + 2)].mean()) for start, end in pairwise([-1, *ends])]
