"""Ways to apply a function to many items, in their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# `in_process`, or the one that `cluster.fan_out.ray_fan_out` gives.
FanOut = Callable[[Callable[[Any], Iterator[Any]], Sequence[Any]], Iterator[Any]]


def in_process(work: Callable[[Item], Iterator[Result]], items: Sequence[Item]) -> Iterator[Result]:
    return (result for item in items for result in work(item))


def started(items: Iterator[Item]) -> Iterator[Item]:
    """Take the first item now, so that bad input fails before anything slow is loaded."""
    return chain(list(islice(items, 1)), items)


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int) -> Iterator[Result]:
    """Map in order, on threads that stay at most `ahead` items in front of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
