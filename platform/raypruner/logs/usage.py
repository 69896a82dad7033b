"""The tokens that a provider billed for one answer, however an API or a log spells them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# A dot steps into an object. The first of each group that is present counts.
_UNCACHED = ("input", "input_tokens", "inputTokens")
_READ = ("cache_read", "cacheRead", "cache.read", "cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN = (
    *("cache_write", "cacheWrite", "cache.write", "cache_creation_input_tokens", "cacheWriteInputTokens"),
    *("input_tokens_details.cache_write_tokens", "cache_write_input_tokens", "input_token_details.cache_creation"),
    *("prompt_tokens_details.cache_write_tokens", "extra.cache_creation_input_tokens"),
)
_OUTPUT = ("output", "output_tokens", "outputTokens", "completion_tokens")
# Beside one of these, the count of the input includes the cached tokens.
_READ_WITHIN_INPUT = (
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "prompt_cache_hit_tokens"),
    *("cached_input_tokens", "cached_tokens", "cached", "input_token_details.cache_read"),
)


@dataclass(frozen=True)
class Usage:
    input: int = 0
    """These tokens of the prompt were neither read from the cache nor written to it."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    """The count includes reasoning."""
    cache_write_1h: int = 0
    """This part of `cache_write` is kept for an hour, which costs more."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


def usage_of(counts: Any) -> Usage | None:
    """Return None unless `counts` says how large the prompt was."""
    if not isinstance(counts, dict):
        return None
    whole, within = _first(counts, "prompt_tokens"), _first(counts, *_READ_WITHIN_INPUT)
    given = (_first(counts, *_UNCACHED) if whole is None else whole) or 0
    read, written = within or _first(counts, *_READ) or 0, _first(counts, *_WRITTEN) or 0
    uncached = given if whole is None and within is None else max(given - read - written, 0)
    if not (prompt := uncached + read + written):
        return None
    # Gemini CLI and some versions of opencode count reasoning apart, but within the total.
    output = max(_first(counts, *_OUTPUT) or 0, (_first(counts, "total") or 0) - prompt)
    for_an_hour = _first(counts, "cache_creation.ephemeral_1h_input_tokens") or 0
    return Usage(uncached, read, written, output, min(for_an_hour, written))


def _first(counts: Mapping[str, Any], *names: str) -> int | None:
    for name in names:
        outer, _, inner = name.partition(".")
        value = counts.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if isinstance(value, int | float) and 0 <= value < 2**53:
            return int(value)
    return None
