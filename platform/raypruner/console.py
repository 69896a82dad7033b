"""Progress for people. It goes to standard error, so standard output holds only results."""

import sys


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
