"""Progress for people. It goes to standard error, so standard output holds only results."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (number != 1)}"


class Progress:
    """Progress is said now and then in whole lines, which also read well in a job's log. Short work says nothing."""

    def __init__(self, doing: str, total: float, unit: str, every_s: float = 10) -> None:
        """`total` is the work of this call alone, without what an earlier one finished."""
        self._doing, self._total, self._unit, self._every_s = doing, total, unit, every_s
        self._started = self._said = time.monotonic()
        self._done = 0.0

    def advance(self, amount: float = 1) -> None:
        self._done, now = self._done + amount, time.monotonic()
        if 0 < self._done < self._total and now - self._said >= self._every_s:
            self._said, share = now, self._done / self._total
            left, places = _duration((now - self._started) * (1 / share - 1)), int(self._total % 1 > 0)
            done = f"{self._done:,.{places}f} of {self._total:,.{places}f} {self._unit}"
            say(f"{self._doing}: {done} ({math.floor(100 * share)}%), about {left} left")

    def over(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, and count each as done when the next is asked for."""
        for item in items:
            yield item
            self.advance()

    def among(self, results: Iterable[Item | float]) -> Iterator[Item]:
        """Yield the results of work that may be done elsewhere, and that tells of its progress by floats among them."""
        for result in results:
            if isinstance(result, float):
                self.advance(result)
            else:
                yield result


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
