"""From a step to token ids: choosing the context, and mapping the output's tokens to its lines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from transformers import AutoTokenizer

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.tokens import ChatTemplate, TextTokenizer
from raypruner.backbone.torch_engine.loading import loading
from raypruner.backbone.tree import common_length
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.task import task_statement
from raypruner.support.errors import UserError
from raypruner.text.lines import lines_at

Fitted = TypeVar("Fitted")

# History is dropped in blocks of this many characters per token of window: about half of it.
_BLOCK_CHARS_PER_TOKEN = 2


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


def fit_context(step: Step, config: ContextConfig, attempt: Callable[[Sequence[Message]], Fitted | None]) -> Fitted:
    """Return the result of `attempt` on the most context that it accepts. That always holds the task and the call."""
    thought = step.thought if config.thought else ""
    limits = [config.task_chars, config.thought_chars, config.call_chars]
    if config.mode == "history":
        chosen = None
        for history in _growing_histories(step, config.max_tokens * _BLOCK_CHARS_PER_TOKEN):
            if not (fitted := attempt([*history, Message("assistant", thought, (step.call,))])):
                break
            chosen = fitted
        if chosen:
            return chosen
        limits = [config.max_tokens, config.max_tokens // 4, config.max_tokens // 4]
    while any(limits):
        if fitted := attempt(_short_context(step, thought, *(max(limit, 1) for limit in limits))):
            return fitted
        limits = [limit // 2 for limit in limits]
    raise UserError(f"context.max_tokens: {config.max_tokens} is too small for the backbone's chat template")


def _growing_histories(step: Step, block_chars: int) -> Iterator[tuple[Message, ...]]:
    """Yield the opening with ever more of the latest turns.

    Blocks are counted from the start of the run, so that many steps in a row drop the same turns and
    still share a prefix. A window that slid at every turn would share nothing but the opening.
    """
    opening = step.opening()
    starts: list[int] = []
    chars = block_chars
    for index, message in enumerate(step.history[len(opening) :], len(opening)):
        if message.role == "assistant" and chars >= block_chars:
            starts.append(index)
            chars = 0
        chars += len(message.content) + sum(len(call.argument_text()) for call in message.calls)
    yield opening
    for start in reversed(starts):
        yield opening + step.history[start:]


def _short_context(step: Step, thought: str, task_chars: int, thought_chars: int, call_chars: int) -> list[Message]:
    call = step.call
    if len(text := call.argument_text()) > call_chars or sum(map(len, call.arguments)) > call_chars:
        call = Call(call.name, {"input": text[-call_chars:]})
    return [
        Message("user", task_statement(step)[:task_chars]),
        Message("assistant", thought[-thought_chars:], (Call(call.name[:64], call.arguments),)),
    ]
