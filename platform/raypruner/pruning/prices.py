"""What a run's prompts cost under a provider's prompt cache."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from os.path import commonprefix

from pydantic import Field

from raypruner.support.settings import Settings

# A message's role and delimiters.
_FRAME_TOKENS = 4


class Prices(Settings):
    """Per million tokens."""

    input: float = Field(default=3, ge=0)
    cached_read: float = Field(default=0.3, ge=0)
    cache_write: float = Field(default=3.75, ge=0)
    """With breakpoints. An automatic cache is written at the input price."""
    output: float = Field(default=15, ge=0)

    def of(self, uncached: float, read: float, written: float, output: float) -> float:
        return (
            uncached * self.input + read * self.cached_read + written * self.cache_write + output * self.output
        ) / 1e6


class CacheSettings(Settings):
    min_tokens: int = Field(default=1024, ge=0)
    step_tokens: int = Field(default=128, ge=1)
    """An automatic cache matches in steps of this."""
    lookback: int = Field(default=20, ge=1)
    """Messages that a breakpoint looks back over for an entry."""


@dataclass(frozen=True)
class Bill:
    prompt_tokens: int
    automatic: float
    breakpoints: float
    automatically_cached_tokens: int


def bill(
    prompts: Iterable[list[str]], output_tokens: int, count: Callable[[str], int], prices: Prices, cache: CacheSettings
) -> Bill:
    """Each prompt is the text of its messages. No entry expires, and none is shared between runs."""
    total = read_automatic = read_breakpoints = written = 0
    before: list[str] = []
    entries: set[int] = set()  # as numbers of messages, of those that still match
    for prompt, following in pairwise(_and_the_last_again(prompts)):
        ends = [0, *accumulate(count(text) + _FRAME_TOKENS for text in prompt)]
        same = _shared_messages(before, prompt)
        first_to_differ = [*before, ""][same], [*prompt, ""][same]
        changed = count(commonprefix(first_to_differ))  # noqa: RUF071 - these are not paths
        if (matched := (ends[same] + changed) // cache.step_tokens * cache.step_tokens) >= cache.min_tokens:
            read_automatic += matched

        # The breakpoint is on the last message that the next request leaves as it is, as the proxy sets it.
        mark = _shared_messages(prompt, following)
        entries = {entry for entry in entries if entry <= same}
        hit = max((entry for entry in entries if mark - cache.lookback < entry <= mark), default=0)
        read_breakpoints += ends[hit]
        if ends[mark] >= cache.min_tokens:
            written += ends[mark] - ends[hit]
            entries.add(mark)
        total, before = total + ends[-1], prompt
    return Bill(
        total,
        prices.of(total - read_automatic, read_automatic, 0, output_tokens),
        prices.of(total - read_breakpoints - written, read_breakpoints, written, output_tokens),
        read_automatic,
    )


def cached_share(prompts: Iterable[list[str]], cache: CacheSettings) -> float:
    """Of a run's prompt tokens, in an automatic cache, at four characters a token."""
    found = bill(prompts, 0, lambda text: len(text) // 4, Prices(), cache)
    return found.automatically_cached_tokens / max(found.prompt_tokens, 1)


def _and_the_last_again(prompts: Iterable[list[str]]) -> Iterable[list[str]]:
    prompt: list[str] = []
    for prompt in prompts:
        yield prompt
    yield prompt


def _shared_messages(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
