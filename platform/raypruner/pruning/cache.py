"""The model of a provider's prompt cache that the proxy, `replay` and `bench` share."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from raypruner.support.settings import Settings

CacheKind = Literal["automatic", "implicit", "breakpoints"]
"""An `automatic` cache matches any prefix, and costs nothing to write. An `implicit` one has a price for writing.
The third kind is written only at the request's breakpoints."""

# The share of cached tokens that a request misses all the same: while the agent works, and after a person's message,
# when entries have often expired. They were measured on the bills of 212 Claude Code runs and 91 Codex runs.
_MISSES: dict[CacheKind, tuple[float, float]] = {
    "breakpoints": (0.003, 0.11),
    "automatic": (0.013, 0.31),
    "implicit": (0.013, 0.31),
}


class CacheSettings(Settings):
    kind: CacheKind | None = None
    """By default it is that of the run's model."""
    min_tokens: int = Field(default=1024, ge=0)
    step_tokens: int = Field(default=128, ge=1)
    """An automatic cache matches in steps of this many tokens."""
    lookback: int = Field(default=20, ge=1)
    """A breakpoint looks back over this many messages for an entry."""
    misses: bool = True
    """Whether replay charges the usual share of misses."""


class PromptTokens(NamedTuple):
    uncached: float
    read: float
    written: float


def split_prompt(kind: CacheKind, total: float, read: float, marked: float | None = None) -> PromptTokens:
    """What is not read is written, up to the `marked` tokens before the last breakpoint."""
    written = 0 if kind == "automatic" else max((total if marked is None else marked) - read, 0)
    return PromptTokens(total - read - written, read, written)


def usual_misses(kind: CacheKind, after_pause: bool) -> float:
    return _MISSES[kind][after_pause]


class PromptCache:
    """The cache of one run. The first message stands for what other runs have cached: tools and system prompt."""

    def __init__(self, settings: CacheSettings, kind: CacheKind) -> None:
        self._settings, self._kind = settings, kind
        self._entries: set[int] = set()  # each is a number of messages

    def charge(self, sizes: Sequence[float], unchanged: int, mark: int, missed: float = 0) -> PromptTokens:
        """The first `unchanged` messages are as in the last request, and the breakpoint follows the first `mark`."""
        settings, total = self._settings, sum(sizes)
        if self._kind == "breakpoints":
            self._entries = {entry for entry in self._entries if entry <= unchanged}
            near = (entry for entry in self._entries if mark - settings.lookback < entry <= mark)
            read, marked = sum(sizes[: max(near, default=min(unchanged, 1))]), sum(sizes[:mark])
            self._entries.add(mark)
        else:
            read, marked = sum(sizes[:unchanged]) // settings.step_tokens * settings.step_tokens, total
        read = read * (1 - missed) if read >= settings.min_tokens else 0
        return split_prompt(self._kind, total, read, marked if marked >= settings.min_tokens else 0)


def shared_messages(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def cached_share(prompts: Iterable[list[str]], settings: CacheSettings) -> float:
    """Return the share of a run's prompt tokens that an automatic cache holds, at four characters a token."""
    cache, read, total = PromptCache(settings, "automatic"), 0.0, 0.0
    before: list[str] = []
    for prompt in prompts:
        tokens = cache.charge([len(text) / 4 for text in prompt], shared_messages(before, prompt), len(prompt))
        read, total, before = read + tokens.read, total + sum(tokens), prompt
    return read / max(total, 1)
