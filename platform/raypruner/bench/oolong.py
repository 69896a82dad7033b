"""Oolong's answer rules for its synthetic split, as its own scorer applies them."""

import ast
import contextlib
from datetime import datetime

import dateutil.parser

_COMPARISONS = ("more common", "less common", "same frequency")
_SHORT = 20
_CREDIT_PER_UNIT_OFF = 0.75


def expected_answer(column: str) -> str | datetime:
    """The column holds a list as Python prints it. Its first item counts."""
    try:
        if "datetime" in column:
            return datetime.strptime(column, "[datetime.date(%Y, %m, %d)]")
        [first, *_] = items = ast.literal_eval(column)
        if isinstance(items, list):
            return str(first)
    except (ValueError, SyntaxError, TypeError):
        pass
    raise ValueError("expected a list such as [3], ['spam'] or [datetime.date(2024, 1, 31)]")


def score(reply: str, column: str, answer_type: str) -> float:
    """Score a reply from 0 to 1."""
    given, expected = _given_answer(reply), expected_answer(column)
    if given == str(expected) or (given in _COMPARISONS and given in str(expected)):
        return 1.0
    with contextlib.suppress(ValueError, OverflowError):
        if answer_type.endswith("NUMERIC"):
            return _CREDIT_PER_UNIT_OFF ** abs(int(given) - int(str(expected)))
        if answer_type.endswith("DATE"):
            return float(dateutil.parser.parse(given) == expected)
    return 0.0


def _given_answer(reply: str) -> str:
    _, colon, rest = reply.rpartition(":")
    if not colon:
        return reply if len(reply) < _SHORT else "".join(reply.split()[-1:])
    rest = rest.strip().translate(dict.fromkeys(b"*[]"))
    return rest if len(rest) < _SHORT else next((words for words in _COMPARISONS if words in rest), rest)
