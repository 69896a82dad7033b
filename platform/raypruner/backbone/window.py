"""Choosing the messages that the backbone sees before an output."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from raypruner.backbone.config import ContextConfig
from raypruner.logs.step import Call, Message, Step
from raypruner.logs.task import task_statement
from raypruner.support.errors import UserError

Fitted = TypeVar("Fitted")

# History is dropped in blocks of this many characters per token of window: about half of it.
_BLOCK_CHARS_PER_TOKEN = 2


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
