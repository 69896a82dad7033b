"""Counts of what the server has done, over all gateways and restarts. They hold no text of any prompt."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from raypruner.proxy.store import Store, StoreError

# A total's name is that of its counter, then the value of each label after a slash.
_COUNTERS = {
    "requests": ("HTTP requests.", "route", "status"),
    "outputs": ("Tool outputs, by what became of them.", "route", "outcome"),
    "passed_requests": ("Chat requests that were passed on unread.", "reason"),
    "uncounted_requests": ("Chat requests that the savings left out, since their queue was full.",),
    "prompt_tokens": ("Tokens of answered chat requests, as the agent sent them and as they were passed on.", "as"),
    "prompt_cost": ("Their estimated cost under prompt caching, in plain input tokens.", "as"),
    "output_tokens": ("Tokens of the outputs of POST /prune, as sent and as returned.", "as"),
    "forwarded_tokens": ("Tokens that the backbone has run to score.",),
    "reused_tokens": ("Tokens that it found in the prefix cache.",),
    "backbone_seconds": ("Time that it has spent scoring.",),
}
_BUCKETS_S = (0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 1, 5, 20, 60, float("inf"))


class Totals:
    def __init__(self, store: Store) -> None:
        self._store, self._lock, self._saving = store, threading.Lock(), threading.Lock()
        self._unsaved: dict[str, float] = defaultdict(float)
        self._saved: dict[str, float] = {}

    def add(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._unsaved[name] += amount

    def add_delay(self, route: str, seconds: float) -> None:
        buckets = {f"delay/{route}/{bound}": 1 for bound in _BUCKETS_S if seconds <= bound}
        self.add({**buckets, f"delay/{route}/sum": seconds})

    def save(self) -> None:
        with self._saving:
            with self._lock:
                amounts, self._unsaved = self._unsaved, defaultdict(float)
            try:
                if amounts:
                    self._store.increase(amounts)
            except StoreError:
                self.add(amounts)
            else:
                self._saved = _sum(self._saved, amounts)

    def read(self) -> dict[str, float]:
        """While the store is away, this returns its last answer plus what this gateway has counted since."""
        self.save()
        with self._saving, contextlib.suppress(StoreError):
            self._saved = self._store.totals()
        with self._lock:
            return _sum(self._saved, self._unsaved)


def _sum(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {name: first.get(name, 0) + second.get(name, 0) for name in sorted({*first, *second})}


def prometheus_text(totals: Mapping[str, float], gauges: Mapping[str, tuple[str, float]]) -> bytes:
    class Collector:
        def collect(self) -> Iterator[Metric]:
            named = [(name.split("/"), amount) for name, amount in totals.items()]
            for name, (meaning, *labels) in _COUNTERS.items():
                counter = CounterMetricFamily(f"raypruner_{name}", meaning, labels=labels)
                for parts, amount in named:
                    if parts[0] == name:
                        counter.add_metric(parts[1:], amount)
                yield counter
            delay = HistogramMetricFamily(
                "raypruner_delay_seconds", "Time that pruning took of a request.", labels=["route"]
            )
            for route in sorted({parts[1] for parts, _ in named if parts[0] == "delay"}):
                buckets = [(str(b).replace("inf", "+Inf"), totals.get(f"delay/{route}/{b}", 0)) for b in _BUCKETS_S]
                delay.add_metric([route], buckets, totals[f"delay/{route}/sum"])
            yield delay
            for name, (meaning, value) in gauges.items():
                yield GaugeMetricFamily(f"raypruner_{name}", meaning, value)

    collector: Any = Collector()
    return generate_latest(collector)
