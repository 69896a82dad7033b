"""The store's record of each request, and what those records add up to for a run or a day."""

import contextlib
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from raypruner.proxy.reasons import OUTCOMES, PROBLEMS
from raypruner.proxy.store import Store, StoreError, StoreSettings, open_store
from raypruner.support.digest import digest
from raypruner.support.errors import UserError
from raypruner.support.settings import Settings, load_settings

_MOST_RECORDS, _READ_AT_ONCE = 100_000, 1000


@dataclass
class Amounts:
    """Tokens are those of prompts, and costs are in dollars. `tokens` and `cost` are what was billed, with pruning."""

    requests: float = 0
    tokens: float = 0
    tokens_saved: float = 0
    cost: float = 0
    cost_saved: float = 0
    estimated: float = 0
    """The provider reported no usage for this many requests."""
    unpriced: float = 0
    """This many requests were for a model whose prices are not listed."""

    def add(self, other: "Amounts") -> None:
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)

    def tokens_share(self) -> float:
        return self.tokens_saved / whole if (whole := self.tokens + self.tokens_saved) > 0 else 0

    def cost_share(self) -> float:
        return self.cost_saved / whole if (whole := self.cost + self.cost_saved) > 0 else 0


class EditRecord(NamedTuple):
    """The model got `text` in place of the characters from `start` to `stop`."""

    start: int
    stop: int
    text: str
    is_repeat: bool


class OutputRecord(BaseModel):
    key: str
    outcome: str
    call: str
    chars: int
    removed_chars: int = 0
    edits: list[EditRecord] = []
    caller: str = ""
    """The ledger has filed the original of a pruned output under this caller."""


class RequestRecord(BaseModel):
    time: float
    run: str
    """The tag that `raypruner run` gave its agent's requests, or else the conversation's key."""
    model: str = ""
    task: str = ""
    problem: str = ""
    """This says why the request was not read, or not answered."""
    amounts: Amounts = Amounts()
    outputs: list[OutputRecord] = []
    """These outputs were new, or decided on, in this request."""


@dataclass
class RunSavings:
    id: str
    started: float
    amounts: Amounts = field(default_factory=Amounts)
    outputs: dict[str, OutputRecord] = field(default_factory=dict)
    problems: Counter[str] = field(default_factory=Counter)
    model: str = ""
    task: str = ""
    _largest: float = -1

    def add(self, record: RequestRecord) -> None:
        self.amounts.add(record.amounts)
        self.outputs |= {output.key: output for output in record.outputs}
        if record.problem:
            self.problems[record.problem] += 1
        if record.amounts.tokens > self._largest:  # agents also ask small models for titles and the like
            self._largest, self.model, self.task = record.amounts.tokens, record.model, record.task

    def pruned(self) -> int:
        return sum(output.removed_chars > 0 for output in self.outputs.values())

    def why_nothing(self) -> str:
        """Say why nothing was pruned. The result is empty if something was."""
        if self.pruned() or self.amounts.tokens_saved:
            return ""
        reasons = Counter(output.outcome for output in self.outputs.values()).most_common(3)
        whole = ", ".join(f"{count} {OUTCOMES.get(name, name)}" for name, count in reasons)
        outputs = f"every tool output stayed whole ({whole})" if whole else ""
        return "; ".join(filter(None, [self.trouble(), outputs])) or "no request held a tool output"

    def trouble(self) -> str:
        """Say what went wrong with requests. Agents call other routes too, which matters only if none was read."""
        problems = [
            pair for pair in self.problems.most_common() if pair[0] != "unknown_route" or not self.amounts.requests
        ]
        return "; ".join(f"{_counted(count, 'request')} {describe_problem(name)}" for name, count in problems[:2])

    def line(self) -> str:
        if reason := self.why_nothing():
            return f"saved nothing: {reason}"
        amounts = self.amounts
        tokens = f"{abs(amounts.tokens_saved):,.0f} prompt tokens ({abs(amounts.tokens_share()):.1%})"
        money = f"{dollars(abs(amounts.cost_saved))} ({abs(amounts.cost_share()):.1%})"
        verbs = ["saved" if amount >= 0 else "added" for amount in (amounts.tokens_saved, amounts.cost_saved)]
        result = f"{verbs[0]} {tokens} " + ("and" if verbs[0] == verbs[1] else f"but {verbs[1]}") + f" about {money}"
        pruned = f"pruned {self.pruned()} of {_counted(len(self.outputs), 'tool output')}"
        if again := sum(output.outcome in ("reread", "fetched") for output in self.outputs.values()):
            pruned += f", and the agent asked for hidden lines {'once' if again == 1 else f'{again} times'}"
        return "; ".join(filter(None, [result, pruned, self.trouble()]))

    def figures(self) -> dict[str, Any]:
        """Return what may leave this machine, which is no text of any prompt."""
        started = datetime.fromtimestamp(self.started).astimezone().isoformat(timespec="seconds")
        counts = {
            "outputs": len(self.outputs),
            "pruned_outputs": self.pruned(),
            "note": self.why_nothing() or self.trouble(),
        }
        return {"run": self.id, "started": started, "model": self.model, **asdict(self.amounts), **counts}


def describe_problem(name: str) -> str:
    if status := name.partition("status_")[2]:
        return f"got error {status} from the provider"
    return PROBLEMS.get(name, f"went on unread ({name})")


def dollars(amount: float) -> str:
    sign = "-" if amount < 0 else ""
    return f"{sign}${abs(amount):,.{4 if 0 < abs(amount) < 0.01 else 2}f}"


def caveats(amounts: Amounts) -> list[str]:
    notes = ["Money is at the providers' list prices, which a subscription does not pay."]
    if amounts.estimated:
        notes.append(
            f"The provider reported no usage for {_counted(int(amounts.estimated), 'request')}, which is estimated."
        )
    if amounts.unpriced:
        notes.append("Some of these models have no listed price, so theirs is a guess; `prices.input` sets your own.")
    return notes


class _Location(Settings):
    store: StoreSettings = Field(default_factory=StoreSettings)


@contextlib.contextmanager
def reading_store(overrides: Sequence[str]) -> Iterator[Store]:
    """Open the store that the `store.*` overrides name, for a command that reads it."""
    try:
        yield open_store(load_settings(_Location, None, overrides).store)
    except StoreError as error:
        raise UserError(f"store.url: the store failed: {error}") from None


def write_record(store: Store, record: RequestRecord) -> None:
    """Each request has its own entry, so replicas never write over each other."""
    key = f"{_prefix(record.run)}{record.time:.6f}:{secrets.token_hex(4)}"
    store.add(key, record.model_dump_json(exclude_defaults=True).encode())


def read_runs(store: Store, run: str | None = None) -> list[RunSavings]:
    """Return the runs of the last `store.max_days`, the newest first, or only the one that is named."""
    # Reading an entry renews it, so the older ones are left alone to expire.
    since = time.time() - 86400 * store.settings.max_days
    times = {key: float(key.split(":")[2]) for key in store.keys("request:" if run is None else _prefix(run))}
    keys = iter(sorted((key for key in times if times[key] > since), key=times.__getitem__)[-_MOST_RECORDS:])
    runs: dict[str, RunSavings] = {}
    while batch := list(islice(keys, _READ_AT_ONCE)):
        found = store.get(batch)
        for record in (RequestRecord.model_validate_json(found[key]) for key in batch if key in found):
            runs.setdefault(record.run, RunSavings(record.run, record.time)).add(record)
    return list(runs.values())[::-1]


def closing_line(settings: StoreSettings, run: str) -> str:
    """Say in one line what the requests with this tag have saved, or why they saved nothing."""
    with contextlib.suppress(StoreError, UserError):
        runs = read_runs(open_store(settings), run)
        return runs[0].line() if runs else "saved nothing: no request of the agent's was answered through the proxy"
    return "cannot say what was saved: the store cannot be read"


def day_totals(record: RequestRecord) -> dict[str, float]:
    """Days are kept among the store's totals, which never expire."""
    day = datetime.fromtimestamp(record.time).date()
    return {f"day/{day}/{name}": amount for name, amount in vars(record.amounts).items() if amount}


def read_days(totals: Mapping[str, float]) -> dict[str, Amounts]:
    days: dict[str, Amounts] = defaultdict(Amounts)
    known = {one.name for one in fields(Amounts)}
    for key in sorted(key for key in totals if key.startswith("day/")):
        _, day, name = key.split("/")
        if name in known:
            setattr(days[day], name, totals[key])
    return dict(days)


def sum_of(amounts: Iterable[Amounts]) -> Amounts:
    total = Amounts()
    for one in amounts:
        total.add(one)
    return total


def summarise(totals: Mapping[str, float]) -> dict[str, Any]:
    def before_and_after(name: str, after: str) -> dict[str, float]:
        sent, left = totals.get(f"{name}/sent", 0), totals.get(f"{name}/{after}", 0)
        return {"sent": round(sent), after: round(left), "saved": round(1 - left / sent, 4) if sent else 0}

    def outcomes(route: str) -> dict[str, int]:
        prefix = f"outputs/{route}/"
        return {name.removeprefix(prefix): int(count) for name, count in totals.items() if name.startswith(prefix)}

    return {
        "chat": {
            "prompt_tokens": before_and_after("prompt_tokens", "passed_on"),
            "prompt_cost": before_and_after("prompt_cost", "passed_on"),
            "outputs": outcomes("chat"),
        },
        "prune": {"output_tokens": before_and_after("output_tokens", "returned"), "outputs": outcomes("prune")},
    }


def full_summary(totals: Mapping[str, float], runs: Iterable[RunSavings] = ()) -> dict[str, Any]:
    """Return the answer of `GET /raypruner/savings`, which `raypruner savings --json` prints too."""
    days = [{"day": day, **asdict(amounts)} for day, amounts in read_days(totals).items()]
    return summarise(totals) | {"days": days, "runs": [run.figures() for run in runs]}


def _prefix(run: str) -> str:
    return f"request:{digest(run)}:"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
