"""Progress for people. It goes to standard error, so standard output holds only results."""

import sys
import time


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Ticker:
    """A ticker says how a long loop is going, now and then."""

    def __init__(self, every_s: float = 10) -> None:
        self._every_s, self._said = every_s, time.monotonic()

    def say(self, message: str) -> None:
        if time.monotonic() - self._said > self._every_s:
            self._said = time.monotonic()
            say(message)
