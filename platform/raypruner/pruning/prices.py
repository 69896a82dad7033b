"""What each model's tokens cost."""

import re
from dataclasses import dataclass
from functools import lru_cache

from pydantic import Field

from raypruner.logs.usage import Usage
from raypruner.pruning.cache import CacheKind
from raypruner.support.settings import Settings


class Prices(Settings):
    """Dollars for a million tokens."""

    input: float = Field(default=3, ge=0)
    cached_read: float = Field(default=0.3, ge=0)
    cache_write: float = Field(default=3.75, ge=0)
    output: float = Field(default=15, ge=0)

    def of(self, uncached: float, read: float, written: float, output: float = 0) -> float:
        prompt = uncached * self.input + read * self.cached_read + written * self.cache_write
        return (prompt + output * self.output) / 1e6

    def for_lifetimes(self, usage: Usage) -> "Prices":
        """Raise the price of a write by the share that was kept for an hour, at twice the input."""
        if not usage.cache_write_1h:
            return self
        share = usage.cache_write_1h / usage.cache_write
        return self.model_copy(update={"cache_write": (1 - share) * self.cache_write + share * 2 * self.input})


# Input, cached read, cache write and output, from LiteLLM's table of January 2027. No write price means none is billed.
# The newest model of each family comes last.
_LIST_PRICES: dict[str, tuple[float, float, float | None, float]] = {
    "claude-haiku-4-5": (1, 0.1, 1.25, 5),
    "claude-haiku-5-5": (0.1, 0.01, 0.125, 0.5),
    "claude-sonnet-4-5": (3, 0.3, 3.75, 15),
    "claude-sonnet-4-6": (3, 0.3, 3.75, 15),
    "claude-sonnet-5": (2, 0.2, 2.5, 10),
    "claude-sonnet-5-5": (2, 0.1, 2.5, 10),
    "claude-opus-4-5": (5, 0.5, 6.25, 25),
    "claude-opus-4-6": (5, 0.5, 6.25, 25),
    "claude-opus-4-7": (5, 0.5, 6.25, 25),
    "claude-opus-4-8": (5, 0.5, 6.25, 25),
    "claude-opus-5": (5, 0.5, 6.25, 25),
    "claude-opus-5-5": (4, 0.2, 5, 20),
    "claude-fable-5": (10, 1, 12.5, 50),
    "claude-fable-5-1": (10, 0.25, 12.5, 50),
    "claude-fable-5-2": (8, 0.2, 10, 40),
    "gpt-4o": (2.5, 1.25, None, 10),
    "gpt-4o-mini": (0.15, 0.075, None, 0.6),
    "gpt-4.1": (2, 0.5, None, 8),
    "gpt-4.1-mini": (0.4, 0.1, None, 1.6),
    "gpt-5": (1.25, 0.125, None, 10),
    "gpt-5-mini": (0.25, 0.025, None, 2),
    "gpt-5-nano": (0.05, 0.005, None, 0.4),
    "gpt-5.1": (1.25, 0.125, None, 10),
    "gpt-5.1-codex-mini": (0.25, 0.025, None, 2),
    "gpt-5.2": (1.75, 0.175, None, 14),
    "gpt-5.3": (1.75, 0.175, None, 14),
    "gpt-5.4": (2.5, 0.25, None, 15),
    "gpt-5.4-mini": (0.75, 0.075, None, 4.5),
    "gpt-5.4-nano": (0.2, 0.02, None, 1.25),
    "gpt-5.5": (5, 0.5, None, 30),
    "gpt-5.6": (4, 0.4, 5, 20),
    "gpt-5.6-terra": (2, 0.2, 2.5, 12),
    "gpt-5.6-luna": (0.2, 0.02, 0.25, 1.2),
    "gpt-6-astra": (10, 1, 12.5, 50),
    "gpt-6-sol": (2, 0.2, 2.5, 10),
    "gpt-6-luna": (0.1, 0.01, 0.125, 0.5),
    "gpt-6.1-sol": (2, 0.1, 2.5, 10),
    "gpt-6.1-terra": (1, 0.05, 1.25, 5),
    "gpt-6.2-astra": (8, 0.4, 10, 40),
    "gpt-6.2-sol": (2, 0.1, 2.5, 10),
    "gemini-2.5-flash": (0.3, 0.03, None, 2.5),
    "gemini-2.5-pro": (1.25, 0.125, None, 10),
    "gemini-3-flash": (0.5, 0.05, None, 3),
    "gemini-3.1-pro": (2, 0.2, None, 12),
    "gemini-3.5-flash": (1.5, 0.15, None, 9),
    "gemini-3.8-flash": (0.75, 0.075, None, 3.75),
}
# A name does not match where it goes on to another version or size of the model.
_NAME_ENDS = r"(?![\da-z]|-\d(?!\d)|-(?:pro|mini|nano|lite|cyber))"
_VERSION = re.compile(r"[-.]\d+\b")
_PROVIDERS = {"claude": "Anthropic", "gpt": "OpenAI", "gemini": "Google"}
# These are medians over tool output in real runs. Claude's tokenizer changed with Opus 4.7.
_CHARS_PER_TOKEN, _OLDER_CLAUDE_CHARS, _NEWER_CLAUDE_CHARS = 3.4, 2.8, 2.1
# A prompt also holds thinking and images, which no pruner removes. So when a text's tokens are worked out from a bill,
# it is taken to be at most this much denser than usual.
MOST_DENSITY = 1.25
_OLDER_CLAUDE = re.compile(r"claude-(?:3|(?:haiku|sonnet)-4|opus-4(?!-[7-9]))")


@dataclass(frozen=True)
class Tariff:
    """How one model is billed."""

    provider: str | None
    prices: Prices
    listed: bool
    """If this is false, the prices are those of the newest listed model of its family, or else the defaults."""
    cache: CacheKind | None
    chars_per_token: float


@lru_cache(maxsize=256)
def tariff_of(model: str | None) -> Tariff:
    """The longest listed name within `model` wins, so dates and a gateway's prefixes do not matter, but versions do."""
    name = (model or "").lower().replace(".", "-")
    provider = next((provider for word, provider in _PROVIDERS.items() if word in name), None)
    names = (one for one in _LIST_PRICES if re.search(one.replace(".", "-") + _NAME_ENDS, name))
    prices = Prices()
    cache: CacheKind | None = None
    listed = max(names, key=len, default=None)
    family = (one for one in reversed(_LIST_PRICES) if _VERSION.sub("", name).endswith(_VERSION.sub("", one)))
    if known := listed or next(family, None):
        plain, read, write, output = _LIST_PRICES[known]
        prices = Prices(input=plain, cached_read=read, cache_write=write or plain, output=output)
        cache = "implicit" if write else "automatic"
    if provider == "Anthropic":
        chars = _OLDER_CLAUDE_CHARS if _OLDER_CLAUDE.search(name) else _NEWER_CLAUDE_CHARS
        return Tariff(provider, prices, bool(listed), "breakpoints", chars)
    return Tariff(provider, prices, bool(listed), cache, _CHARS_PER_TOKEN)


class PriceSettings(Settings):
    """The user's own prices, in place of the model's. With only `input`, the others keep their proportions."""

    input: float | None = Field(default=None, ge=0)
    cached_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)
    output: float | None = Field(default=None, ge=0)
    read: float | None = Field(default=None, ge=0)
    write: float | None = Field(default=None, ge=0)
    """`read` and `write` give the cache's prices as multiples of the input price."""


@lru_cache(maxsize=256)
def prices_for(model: str | None, own: PriceSettings | None = None) -> Prices:
    listed, own = tariff_of(model).prices, own or PriceSettings()
    plain = listed.input if own.input is None else own.input
    prices = {name: price * (plain / listed.input) for name, price in listed.model_dump().items()}
    multiples = {"cached_read": own.read, "cache_write": own.write}
    prices |= {name: multiple * plain for name, multiple in multiples.items() if multiple is not None}
    return Prices(**prices | own.model_dump(exclude_none=True, exclude={"read", "write"}))
