"""Replaying whole runs turn by turn, under the proxy's own policy."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import Field

from raypruner.apis.conversation import Conversation
from raypruner.evaluation.uses import later_uses
from raypruner.logs.run import Run
from raypruner.logs.step import Step
from raypruner.pruning.policy import Memory, Policy, PolicySettings
from raypruner.pruning.prices import CacheSettings, Prices, PromptCache, shared_messages
from raypruner.pruning.pruner import Pruned
from raypruner.text.lines import split_lines
from raypruner.text.markers import render
from raypruner.tracking.prune_settings import PruneSettings

_FRAME_TOKENS = 4  # a message's role and delimiters


class ReplaySettings(PruneSettings, PolicySettings):
    masking_keeps: int = Field(default=10, ge=0)
    tokenizer: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prices: Prices = Prices()
    cache: CacheSettings = CacheSettings()


class Replay:
    """One run. Each public method gives the totals of one way to prune it."""

    def __init__(self, run: Run, settings: ReplaySettings, count_tokens: Callable[[str], int]) -> None:
        self._run, self._settings, self._count = run, settings, lru_cache(maxsize=None)(count_tokens)
        self._uses, self._texts = later_uses(run), [message.text() for message in run.messages]
        self._turns = [place for place, message in enumerate(run.messages) if message.role == "assistant"]

    def unpruned(self) -> Counter[str]:
        return self._totals({turn: self._texts[:turn] for turn in self._turns})

    def masked(self) -> Counter[str]:
        """Observation masking blanks an output once so many newer ones exist."""
        places, prompts = list(dict(self._run.steps())), {turn: self._texts[:turn] for turn in self._turns}
        for place, newer in zip(places, places[self._settings.masking_keeps :], strict=False):
            lines = split_lines(self._texts[place])
            blanked = min(self._texts[place], render(lines, [False] * len(lines)), key=len)
            for turn in (turn for turn in self._turns if turn > newer):
                prompts[turn][place] = blanked
        return self._totals(prompts)

    def pruned(self, policy: Policy, choose: Callable[[Step], Pruned]) -> Counter[str]:
        memory, prompts = Memory(), {}
        for turn in self._turns:
            policy.apply(conversation := Conversation.from_messages(self._run.messages[:turn], ""), memory, choose)
            prompts[turn] = [message.text() for message in conversation.messages_now()]
        return self._totals(prompts)

    def _totals(self, prompts: dict[int, list[str]]) -> Counter[str]:
        changed = sum(a != b for a, b in zip(self._texts, [[], *prompts.values()][-1], strict=False))
        totals = Counter({"runs": 1, "turns": len(prompts), "pruned_outputs": changed})
        totals.update(self._bill(list(prompts.values())))
        for place, uses in self._uses.items():
            lines = split_lines(self._texts[place])
            kept = sum(any(lines[line] in prompts[turn][place] for line in use) for use, turn in uses.items())
            totals.update(uses=len(uses), uses_kept=kept)
        return totals

    def _bill(self, prompts: list[list[str]]) -> dict[str, Any]:
        """The breakpoint is on the last message that the next request leaves as it is, as the proxy sets it."""
        sizes = [[self._count(text) + _FRAME_TOKENS for text in prompt] for prompt in prompts]
        shared = list(map(shared_messages, [[], *prompts], [*prompts, *prompts[-1:]]))
        prices, output = self._settings.prices, sum(self._count(self._texts[turn]) for turn in self._turns)
        bill: dict[str, Any] = {"prompt_tokens": sum(map(sum, sizes))}
        for kind in ("automatic", "breakpoints"):
            requests = map(PromptCache(self._settings.cache, kind == "breakpoints").charge, sizes, shared, shared[1:])
            bill[kind] = sum(prices.of(*tokens) for tokens in requests) + prices.of(0, 0, 0, output)
        return bill
