"""Replaying whole runs turn by turn, with pruned outputs in the history as the proxy would send them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pydantic import Field

from raypruner.evaluation.contenders import Contender
from raypruner.evaluation.uses import count_kept, later_uses
from raypruner.logs.run import Run
from raypruner.pruning.prices import CacheSettings, Prices, PromptCache, shared_messages
from raypruner.pruning.pruner import Pruned
from raypruner.pruning.repeats import is_reread
from raypruner.text.lines import split_lines
from raypruner.text.markers import render
from raypruner.tracking.prune_settings import PruneSettings

_FRAME_TOKENS = 4  # a message's role and delimiters


class ReplaySettings(PruneSettings):
    timing: Literal["next_turn", "arrival"] = "next_turn"
    masking_keeps: int = Field(default=10, ge=0)
    tokenizer: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prices: Prices = Prices()
    cache: CacheSettings = CacheSettings()


@dataclass(frozen=True)
class Rewrite:
    pruned: Pruned
    since: int
    """The prompts of assistant messages after this place hold the pruned text."""


class Replay:
    """One run. Each method gives the totals of one way to prune it."""

    def __init__(self, run: Run, settings: ReplaySettings, count_tokens: Callable[[str], int]) -> None:
        self._settings, self._count = settings, lru_cache(maxsize=None)(count_tokens)
        self._steps, self._uses = dict(run.steps()), later_uses(run)
        self._texts = [message.text() for message in run.messages]
        self._turns = [place for place, message in enumerate(run.messages) if message.role == "assistant"]

    def unpruned(self) -> Counter[str]:
        return self._totals({})

    def masked(self) -> Counter[str]:
        """Observation masking: an output is blanked once so many newer ones exist."""
        places, rewrites = list(self._steps), {}
        for place, newer in zip(places, places[self._settings.masking_keeps :], strict=False):
            lines = split_lines(self._steps[place].output)
            if len(marker := render(lines, [False] * len(lines))) < len(self._steps[place].output):
                rewrites[place] = Rewrite(Pruned(marker, [], []), newer)
        return self._totals(rewrites)

    def pruned(self, contender: Contender) -> Counter[str]:
        places, steps = list(self._steps), list(self._steps.values())
        after_reading, rewrites = self._settings.timing == "next_turn", {}
        for position, (place, reading) in enumerate(zip(places, contender.read_eligible(steps), strict=True)):
            if not is_reread(steps, position, lambda earlier: places[earlier] in rewrites):
                pruned = contender.decide(steps[position], reading, with_reply=after_reading)
                if pruned.text != steps[position].output:
                    reply = next((turn for turn in self._turns if turn > place), len(self._texts))
                    rewrites[place] = Rewrite(pruned, reply if after_reading else place)
        return self._totals(rewrites)

    def _totals(self, rewrites: dict[int, Rewrite]) -> Counter[str]:
        output_tokens = sum(self._count(self._texts[turn]) for turn in self._turns)
        costs = self._bill(list(self._prompts(rewrites)), output_tokens)
        totals = Counter({"runs": 1, "turns": len(self._turns), "pruned_outputs": len(rewrites), **costs})
        for place, uses in self._uses.items():
            rewrite = rewrites.get(place)
            exposed = [use for use, last in uses.items() if rewrite and last > rewrite.since]
            lost = len(exposed) - count_kept(exposed, rewrite.pruned.kept_lines) if rewrite else 0
            totals.update(uses=len(uses), uses_kept=len(uses) - lost)
        return totals

    def _bill(self, prompts: list[list[str]], output_tokens: int) -> dict[str, float]:
        """The breakpoint is on the last message that the next request leaves as it is, as the proxy sets it."""
        sizes = [[self._count(text) + _FRAME_TOKENS for text in prompt] for prompt in prompts]
        shared = list(map(shared_messages, [[], *prompts], [*prompts, *prompts[-1:]]))
        prices, bill = self._settings.prices, {"prompt_tokens": float(sum(map(sum, sizes)))}
        for kind in ("automatic", "breakpoints"):
            requests = map(PromptCache(self._settings.cache, kind == "breakpoints").charge, sizes, shared, shared[1:])
            bill[kind] = sum(prices.of(*tokens) for tokens in requests) + prices.of(0, 0, 0, output_tokens)
        return bill

    def _prompts(self, rewrites: dict[int, Rewrite]) -> Iterator[list[str]]:
        for turn in self._turns:
            prompt = self._texts[:turn]
            for place, rewrite in rewrites.items():
                if turn > rewrite.since:
                    prompt[place] = rewrite.pruned.text
            yield prompt
