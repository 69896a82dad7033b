"""The sizes in tokens of a logged run's requests, from the usage that was billed where the log has it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from raypruner.logs.step import Message
from raypruner.logs.usage import Usage
from raypruner.pruning.prices import MOST_DENSITY

_FRAME_TOKENS = 4  # a message's role and delimiters
_TELLING_CHARS = 2000


@dataclass(frozen=True)
class Turn:
    """One request, and the model's answer to it."""

    start: int
    """The prompt is the messages before this one."""
    output_tokens: float
    usage: Usage | None
    model: str | None
    after_pause: bool
    """Whether a person has written since the last turn."""


@dataclass(frozen=True)
class Sizes:
    turns: list[Turn]
    warm: float
    """The first request found this many tokens in the cache, from other runs."""
    tokens: list[float]
    """The size of each message. An answer's also holds what the log leaves out, so that prompts add up to the bill."""
    density: list[float]
    """The tokens of each message's text, for one character."""


def measure_sizes(messages: Sequence[Message], count: Callable[[str], float]) -> Sizes:
    """`count` estimates the tokens of a text, for a run without usage."""
    texts = [message.text() for message in messages]
    turns, chars = _turns(messages, texts, count), [len(text) for text in texts]
    billed = [(turn.start, turn.usage.prompt) for turn in turns if turn.usage]
    if not billed:
        tokens = list(map(count, texts))
        density = [size / max(length, 1) for size, length in zip(tokens, chars, strict=True)]
        return Sizes(turns, 0, [size + _FRAME_TOKENS for size in tokens], density)

    stretches = [
        (start, stop, after - before, sum(chars[start:stop]))
        for (start, before), (stop, after) in zip([(0, 0), *billed], billed, strict=False)
    ]
    telling = [grown / length for _, _, grown, length in stretches[1:] if length >= _TELLING_CHARS and grown > 0]
    usual = median(telling) if telling else sum(map(count, texts)) / max(sum(chars), 1)
    density, tokens = [usual] * len(chars), [usual * length for length in chars]
    for start, stop, grown, length in stretches:
        rate = min(grown / length, MOST_DENSITY * usual) if grown > 0 and length else usual
        density[start:stop] = [rate] * (stop - start)
        tokens[start:stop] = [rate * size for size in chars[start:stop]]
        tokens[start] += grown - rate * length
    warm = turns[0].usage.cache_read if turns[0].usage else 0
    tokens[0] -= warm
    return Sizes(turns, warm, tokens, density)


def _turns(messages: Sequence[Message], texts: Sequence[str], count: Callable[[str], float]) -> list[Turn]:
    """Assistant messages in a row are one answer."""
    answers: list[list[int]] = []
    for place, message in enumerate(messages):
        if message.role == "assistant" and answers and answers[-1][-1] == place - 1:
            answers[-1].append(place)
        elif message.role == "assistant" and place:
            answers.append([place])
    turns: list[Turn] = []
    for places in answers:
        answer = [messages[place] for place in reversed(places)]
        usage = next((one.usage for one in answer if one.usage), None)
        output = usage.output if usage else sum(count(texts[place]) for place in places)
        paused = bool(turns) and any(one.role == "user" for one in messages[turns[-1].start : places[0]])
        turns.append(Turn(places[0], output, usage, next((one.model for one in answer if one.model), None), paused))
    return turns
