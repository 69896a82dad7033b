"""Replaying whole runs turn by turn, to find what a way of pruning would have cost.

A `Replay` is prepared once and can then be measured under many settings:

    replays = [Replay(run) for run in read_runs(paths)]
    totals = [replay.measure(pruned(replay, policy, pruner.prune)) for replay in replays]
    print(summarise(totals))
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pydantic import Field

from raypruner.apis.conversation import Conversation
from raypruner.evaluation.replay_sizes import Turn, measure_sizes
from raypruner.evaluation.uses import FirstUses
from raypruner.logs.run import Run
from raypruner.logs.step import Message, Step
from raypruner.logs.usage import Usage
from raypruner.pruning.cache import CacheKind, CacheSettings, PromptCache, shared_messages, usual_misses
from raypruner.pruning.memory import Memory
from raypruner.pruning.policy import Policy, PolicySettings
from raypruner.pruning.prices import Prices, PriceSettings, prices_for, tariff_of
from raypruner.pruning.pruner import Pruned
from raypruner.support.settings import Settings
from raypruner.text.lines import split_lines
from raypruner.text.markers import render
from raypruner.tracking.prune_settings import PruneSettings

# The agent writes this many tokens to ask for hidden lines.
_REREAD_CALL_TOKENS = 100
# After this many requests without a cached token, a run is taken to have had no cache.
_TURNS_TO_TELL = 5
Totals = dict[str, float]


class BillSettings(Settings):
    model: str | None = None
    """Every run is replayed as if on this model."""
    prices: PriceSettings = PriceSettings()
    cache: CacheSettings = CacheSettings()


class ReplaySettings(PruneSettings, PolicySettings, BillSettings):
    masking_keeps: int = Field(default=10, ge=0)
    tokenizer: str | None = None


@dataclass(frozen=True)
class Prompt:
    """What the model gets in one request."""

    changed: Mapping[int, str] = field(default_factory=dict)
    """The new content of each message that is not as it was logged."""
    stable: int | None = None
    """The cache's breakpoint follows this many messages. By default it follows all."""
    on_arrival: bool = True
    """If this is false, the newest outputs are whole by design, and their uses in the answer do not count."""


class Replay:
    def __init__(
        self, run: Run, settings: BillSettings | None = None, count_tokens: Callable[[str], float] | None = None
    ) -> None:
        self.run, self._settings = run, settings or BillSettings()
        models = Counter(message.model for message in run.messages if message.model)
        self.model = self._settings.model or max(models, key=models.__getitem__, default="")
        self.tariff = tariff_of(self.model)
        self._sizes = measure_sizes(
            run.messages, count_tokens or (lambda text: len(text) / self.tariff.chars_per_token)
        )
        self.turns, self.uses = self._sizes.turns, FirstUses(run)
        usages = [] if self._settings.model else [turn.usage for turn in self.turns if turn.usage]
        kind = self._settings.cache.kind
        # Some providers and gateways have no cache at all.
        self._is_uncached = not kind and len(usages) >= _TURNS_TO_TELL and all(u.prompt == u.input for u in usages)
        self._kind = kind or ("automatic" if self._is_uncached else self.tariff.cache or _kind_of_cache(usages))

    @cached_property
    def unpruned(self) -> Totals:
        """The modelled bill without pruning. Where the log has usage, `logged_cost` is what was really billed."""
        totals = self._measure([Prompt()] * len(self.turns))
        billed = [(turn, turn.usage) for turn in self.turns if turn.usage and turn.start >= self.run.inherited]
        if billed and not self._settings.model:
            logged = (self._prices(turn).of(u.input, u.cache_read, u.cache_write, u.output) for turn, u in billed)
            totals |= {"logged_cost": sum(logged), "modelled_cost": totals.pop("billed_turns_cost")}
        return totals

    def measure(self, prompts: Iterable[Prompt]) -> Totals:
        """Give one prompt for each of `turns`."""
        totals, whole = self._measure(prompts), self.unpruned
        return totals | {
            "unpruned_cost": whole["cost"],
            "unpruned_prompt_tokens": whole["prompt_tokens"],
            "dearer_runs": totals["cost"] > whole["cost"] * (1 + 1e-9),
            "much_dearer_runs": totals["cost"] > whole["cost"] * 1.02,
        }

    def _measure(self, prompts: Iterable[Prompt]) -> Totals:
        totals = dict.fromkeys(
            ("turns", "cost", "billed_turns_cost", "prompt_tokens", "uses", "uses_kept", "rereads"), 0.0
        )
        bill, words_in = _Bill(self._settings.cache, self._kind), cache(self.uses.words_in)
        fetched: dict[int, float] = {}  # the tokens that a re-read added before the answer at each place
        restored: set[int] = set()
        prompt, last_start = Prompt(), 0
        for turn, prompt in zip(self.turns, prompts, strict=True):
            uses = [use for use in self.uses.of_turn(turn.start) if prompt.on_arrival or use.places[-1] < last_start]
            lost = [
                use
                for use in uses
                if all(p in prompt.changed and use.words not in words_in(prompt.changed[p]) for p in use.places)
            ]
            wanted = {use.places[-1] for use in lost if restored.isdisjoint(use.places)}
            missed = self._misses(turn) if last_start else 0.0
            requests = [(bill.charge(*self._parts(turn, prompt, fetched), missed), turn.output_tokens)]
            if wanted:
                restored |= wanted
                hidden = sum(max(-self._growth(place, prompt.changed[place]), 0.0) for place in wanted)
                fetched[turn.start] = _REREAD_CALL_TOKENS + hidden
                requests.append(
                    (bill.charge(*self._parts(turn, prompt, fetched), self._is_uncached), _REREAD_CALL_TOKENS)
                )
            last_start = turn.start
            if turn.start >= self.run.inherited:  # the run that they were copied from has paid for the others
                cost = sum(self._prices(turn).of(*tokens, output) for tokens, output in requests)
                totals["turns"] += 1
                totals["cost"] += cost
                totals["billed_turns_cost"] += cost if turn.usage else 0
                totals["prompt_tokens"] += sum(sum(tokens) for tokens, _ in requests)
                totals["uses"] += len(uses)
                totals["uses_kept"] += len(uses) - len(lost)
                totals["rereads"] += bool(wanted)
        return totals | {"runs": 1, "pruned_outputs": len(prompt.changed)}

    def _parts(self, turn: Turn, prompt: Prompt, fetched: Mapping[int, float]) -> tuple[list["_Part"], int]:
        """Return the request's messages, and how many of them precede its breakpoint."""
        parts: list[_Part] = [(size, None) for size in self._sizes.tokens[: turn.start]]
        for place, text in prompt.changed.items():
            parts[place] = (self._sizes.tokens[place] + self._growth(place, text), text)
        for place in reversed(list(fetched)):
            parts.insert(place, (fetched[place], "fetched"))
        mark = len(parts) if prompt.stable is None else prompt.stable + sum(place <= prompt.stable for place in fetched)
        return [(self._sizes.warm, None), *parts], mark + 1

    def _misses(self, turn: Turn) -> float:
        usual = usual_misses(self._kind, turn.after_pause) if self._settings.cache.misses else 0
        return 1 if self._is_uncached else usual

    def _growth(self, place: int, text: str) -> float:
        return (len(text) - len(self.run.messages[place].content)) * self._sizes.density[place]

    def _prices(self, turn: Turn) -> Prices:
        prices = prices_for(self._settings.model or turn.model or self.model, self._settings.prices)
        return prices.for_lifetimes(turn.usage) if turn.usage and not self._settings.model else prices


def _kind_of_cache(usages: Sequence[Usage]) -> CacheKind:
    return "automatic" if usages and not any(usage.cache_write for usage in usages) else "breakpoints"


_Part = tuple[float, str | None]
"""A message's tokens, and its text if that is not the logged one."""


class _Bill:
    """The bill charges each request of one run against the one before."""

    def __init__(self, settings: CacheSettings, kind: CacheKind) -> None:
        self._cache, self._before = PromptCache(settings, kind), list[_Part]()

    def charge(self, parts: list[_Part], mark: int, missed: float) -> tuple[float, float, float]:
        unchanged, self._before = max(shared_messages(self._before, parts), 1), parts
        sizes = [size for size, _ in parts]
        tokens = self._cache.charge(sizes, unchanged, mark, missed)
        # A prompt can shrink, as when the provider drops old thinking. No more is read than it holds.
        return tokens if tokens.read <= sum(sizes) else (0, sum(sizes), 0)


def pruned(replay: Replay, policy: Policy, choose: Callable[[Step], Pruned]) -> Iterator[Prompt]:
    """Yield the prompts that the proxy would send."""
    memory, messages = Memory(), replay.run.messages
    for conversation in Conversation.requests_in(messages, replay.model):
        rewrite = policy.apply(conversation, memory, choose)
        stable = min((output.index for output in rewrite.unstable), default=None)
        yield Prompt(_changes(messages, conversation.messages_now()), stable, rewrite.on_arrival)


def masked(replay: Replay, keeps: int) -> Iterator[Prompt]:
    """Observation masking blanks an output once `keeps` newer ones exist. Its breakpoints foresee that."""
    places, blanks = list(dict(replay.run.steps())), []
    for place, newer in zip(places, places[keeps:], strict=False):
        lines = split_lines(content := replay.run.messages[place].content)
        if len(marker := render(lines, [False] * len(lines))) < len(content):
            blanks.append((place, newer, marker))
    starts = [turn.start for turn in replay.turns]
    for start, following in zip(starts, [*starts[1:], 0], strict=True):
        stable = next((place for place, newer, _ in blanks if place < start <= newer < following), None)
        yield Prompt({place: marker for place, newer, marker in blanks if newer < start}, stable)


def rewritten(replay: Replay, rewrite: Callable[[Sequence[Message], int, str], Mapping[int, str]]) -> Iterator[Prompt]:
    """Yield the prompts of another tool, which rewrites the messages that are new in each request."""
    messages, frozen, changed = list(replay.run.messages), 0, dict[int, str]()
    for turn in replay.turns:
        for place, text in rewrite(messages[: turn.start], frozen, replay.model).items():
            changed[place], messages[place] = text, replace(messages[place], content=text)
        frozen = turn.start
        yield Prompt(dict(changed))


def summarise(runs: Iterable[Totals]) -> Totals:
    """Add up the totals of runs, and work out the shares."""
    total: Totals = {}
    for run in runs:
        total |= {name: total.get(name, 0) + amount for name, amount in run.items() if name != "billed_turns_cost"}
    ratios = {
        "use_recall": ("uses_kept", "uses"),
        "dearer_share": ("dearer_runs", "runs"),
        "much_dearer_share": ("much_dearer_runs", "runs"),
        "modelled_over_logged": ("modelled_cost", "logged_cost"),
    }
    shares = {name: total.get(part, 0) / total[whole] for name, (part, whole) in ratios.items() if total.get(whole)}
    before = {name: total.get(f"unpruned_{name}") for name in ("cost", "prompt_tokens")}
    return total | shares | {f"{name}_saved": 1 - total[name] / whole for name, whole in before.items() if whole}


def _changes(logged: Sequence[Message], sent: Sequence[Message]) -> dict[int, str]:
    pairs = enumerate(zip(logged, sent, strict=False))
    return {place: now.content for place, (before, now) in pairs if now is not before and now.content != before.content}
