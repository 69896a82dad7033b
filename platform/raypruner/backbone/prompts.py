"""From a step to token ids, and from the output's tokens to its lines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from transformers import AutoTokenizer

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.template import ChatTemplate
from raypruner.backbone.tokens import TextTokenizer
from raypruner.backbone.torch_engine.loading import loading
from raypruner.backbone.tree import common_length
from raypruner.backbone.window import fit_context
from raypruner.logs.step import Message, Step
from raypruner.support.errors import UserError
from raypruner.text.lines import lines_at


@dataclass(frozen=True)
class Prompt:
    context: np.ndarray
    output: np.ndarray
    token_lines: np.ndarray
    """The line, from 0, of each output token."""
    max_tokens: int
    marks: tuple[int, ...] = ()
    """The lengths at which the run's later prompts are likely to part from this one. Without any, it is not cached."""
    run: str = ""
    """An id that the prompts of one run share."""

    def tokens(self) -> np.ndarray:
        return np.concatenate([self.context, self.output])

    def chunks(self) -> list[np.ndarray]:
        """Return what the backbone runs: the context before each window-sized part of the output."""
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

        def attempt(messages: Sequence[Message]) -> tuple[Prompt, np.ndarray, Message] | None:
            before, lead, trail = self.tokens.split_at_slot(self._template.render(messages))
            lead_ids, output, token_lines = encode_output(lead, trail)
            history = self.tokens.encode_rendered(before)
            context = np.concatenate([history, lead_ids])
            # Context gives way to a long output down to half the window; past that the output is chunked.
            fits = len(context) <= max(window - len(output), window // 2)
            return (Prompt(context, output, token_lines, window), history, messages[-1]) if fits else None

        try:
            prompt, history, turn = fit_context(step, self.config, attempt)
            prompt = replace(prompt, marks=self._marks(prompt, history, turn), run=step.opening_digest())
        except UserError as error:
            raise UserError(f"{step.origin}: {error}") from None
        # Some vocabularies have no token for a few control characters, and drop them.
        return prompt if len(prompt.output) else self.build(replace(step, output="?"))

    def _marks(self, prompt: Prompt, history: np.ndarray, turn: Message) -> tuple[int, ...]:
        """Mark the start of the agent's turn, which may come back with its thought or other calls; the start of the
        output, which may come back pruned; and its end, unless it is chunked.
        """
        if self.config.mode == "short":  # only the task would repeat, which does not repay the memory
            return ()
        # The turn is the end that the history has in common with that turn after some other message.
        before, _, _ = self.tokens.split_at_slot(self._template.render([Message("user", "."), turn]))
        turn_start = len(history) - common_length(history[::-1], self.tokens.encode_rendered(before)[::-1])
        length = len(prompt.context) + len(prompt.output)
        return (turn_start, len(prompt.context), *([length] if length <= prompt.max_tokens else []))
