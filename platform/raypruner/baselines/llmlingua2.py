"""LLMLingua-2, by its makers' package. It scores tokens, and a line gets their mean."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.backbone.torch_engine.hardware import default_device
from raypruner.backbone.torch_engine.loading import quiet_transformers
from raypruner.baselines.base import LineScorer
from raypruner.baselines.settings import LlmLingua2
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.support.errors import UserError, summary

_WINDOW = 508
# A longer line is scored by its start.
_LINE_CHARS = 400


class Baseline(LineScorer):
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
        piece, room = "", _WINDOW
        for text, ids in zip(texts, self._compressor.tokenizer(texts)["input_ids"], strict=True):
            if piece and len(ids) - 1 > room:
                yield piece
                piece, room = "", _WINDOW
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
