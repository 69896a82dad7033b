"""From a step to token ids, and from the output's tokens to its lines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from transformers import AutoTokenizer

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.loading import loading
from raypruner.backbone.template import ChatTemplate
from raypruner.backbone.tokens import TextTokenizer
from raypruner.backbone.window import fit_context
from raypruner.errors import UserError
from raypruner.logs.step import Message, Step
from raypruner.pruning.lines import lines_at


@dataclass(frozen=True)
class Prompt:
    context: np.ndarray
    output: np.ndarray
    token_lines: np.ndarray
    """The line, from 0, of each output token."""
    max_tokens: int

    def tokens(self) -> np.ndarray:
        return np.concatenate([self.context, self.output])

    def chunks(self) -> list[np.ndarray]:
        """What the backbone runs: the context before each window-sized part of the output."""
        count = -(-len(self.output) // (self.max_tokens - len(self.context)))
        return [np.concatenate([self.context, part]) for part in np.array_split(self.output, count)]


class PromptBuilder:
    def __init__(self, tokenizer: Any, config: ContextConfig) -> None:
        self.config = config
        self.tokens = TextTokenizer(tokenizer)
        self._template = ChatTemplate(tokenizer, self.tokens.escape)

    @classmethod
    def load(cls, backbone: BackboneConfig, config: ContextConfig) -> Self:
        with loading(backbone):
            return cls(AutoTokenizer.from_pretrained(backbone.model, **backbone.source()), config)

    def build(self, step: Step) -> Prompt:
        """The step's output must not be empty."""
        window = self.config.max_tokens

        @cache
        def encode_output(lead: str, trail: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            # With the template's text around it, since a token can straddle the edge.
            ids, offsets = self.tokens.encode_text(lead + step.output + trail)
            starts, stops = (offsets - len(lead)).T
            first, stop = int((stops <= 0).sum()), int((starts < len(step.output)).sum())
            return ids[:first], ids[first:stop], lines_at(step.output, starts[first:stop].clip(min=0))

        def attempt(messages: Sequence[Message]) -> Prompt | None:
            before, lead, trail = self.tokens.split_at_slot(self._template.render(messages))
            lead_ids, output, token_lines = encode_output(lead, trail)
            context = np.concatenate([self.tokens.encode_rendered(before), lead_ids])
            # Context gives way to a long output down to half the window; past that the output is chunked.
            fits = len(context) <= max(window - len(output), window // 2)
            return Prompt(context, output, token_lines, window) if fits else None

        try:
            prompt = fit_context(step, self.config, attempt)
        except UserError as error:
            raise UserError(f"{step.origin}: {error}") from None
        # Some vocabularies have no token for a few control characters, and drop them.
        return prompt if len(prompt.output) else self.build(replace(step, output="?"))
