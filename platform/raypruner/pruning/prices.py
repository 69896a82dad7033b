"""Prices, and the model of a provider's prompt cache that the proxy, `replay` and `bench` share."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pydantic import Field, model_validator

from raypruner.support.settings import Settings


class Prices(Settings):
    """Dollars for a million tokens."""

    input: float = Field(default=3, ge=0)
    cached_read: float = Field(default=0.3, ge=0)
    cache_write: float = Field(default=3.75, ge=0)
    output: float = Field(default=15, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_multiples(cls, values: Any) -> Any:
        """`read` and `write` give the cache's prices as multiples of the input price."""
        names = {"read": "cached_read", "write": "cache_write"}
        scale = float(values.get("input", 3))
        return {names.get(key, key): float(value) * scale if key in names else value for key, value in values.items()}

    def of(self, uncached: float, read: float, written: float, output: float = 0) -> float:
        prompt = uncached * self.input + read * self.cached_read + written * self.cache_write
        return (prompt + output * self.output) / 1e6


class CacheSettings(Settings):
    min_tokens: int = Field(default=1024, ge=0)
    step_tokens: int = Field(default=128, ge=1)
    """An automatic cache matches in steps of this many tokens."""
    lookback: int = Field(default=20, ge=1)
    """A breakpoint looks back over this many messages for an entry."""


class PromptTokens(NamedTuple):
    uncached: float
    read: float
    written: float


class PromptCache:
    """The cache of one run. An automatic cache matches any prefix; the other kind is written only at breakpoints."""

    def __init__(self, settings: CacheSettings, breakpoints: bool) -> None:
        self._settings, self._breakpoints = settings, breakpoints
        self._entries: set[int] = set()  # each is a number of messages

    def charge(self, sizes: Sequence[float], unchanged: int, mark: int) -> PromptTokens:
        """The first `unchanged` messages are as in the last request, and the breakpoint follows the first `mark`."""
        settings, total = self._settings, sum(sizes)
        if not self._breakpoints:
            read = sum(sizes[:unchanged]) // settings.step_tokens * settings.step_tokens
            return PromptTokens(total - read, read, 0) if read >= settings.min_tokens else PromptTokens(total, 0, 0)
        self._entries = {entry for entry in self._entries if entry <= unchanged}
        hit = max((entry for entry in self._entries if mark - settings.lookback < entry <= mark), default=0)
        read, marked = sum(sizes[:hit]), sum(sizes[:mark])
        if marked < settings.min_tokens:
            return PromptTokens(total - read, read, 0)
        self._entries.add(mark)
        return PromptTokens(total - marked, read, marked - read)


def shared_messages(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def cached_share(prompts: Iterable[list[str]], settings: CacheSettings) -> float:
    """Return the share of a run's prompt tokens that an automatic cache holds, at four characters a token."""
    cache, read, total = PromptCache(settings, breakpoints=False), 0.0, 0.0
    before: list[str] = []
    for prompt in prompts:
        tokens = cache.charge([len(text) / 4 for text in prompt], shared_messages(before, prompt), len(prompt))
        read, total, before = read + tokens.read, total + sum(tokens), prompt
    return read / max(total, 1)
