"""These patterns find the lines in which a program reports its result."""

import re
from collections.abc import Sequence

from raypruner.text.lines import visible

_ERROR_LINE = re.compile(
    r"""
    # exit status
      <returncode> | (?i:\b(?:exit(?:ed)?(?:\ with)?[ _](?:code|status)|return\ ?code)\W{1,4}\d)
    | ^make(?:\[\d+\])?:\ \*\*\* | ^(?:Segmentation\ fault|Killed|Aborted)\b
    # exceptions
    | ^\s*Traceback\ \(most\ recent | ^E\ {2,}\S | ^(?:Exception\ in\ thread|Caused\ by:|panic:) | \bpanicked\ at\b
    | ^(?:Uncaught\ )?(?:[\w$]+\.)*\w*(?:Error|Exception|Interrupt|Exit|DoesNotExist)(?::|\ \[|\s*$)
    | ^\s+(?:[\w$]+\.)*\w*(?:Error|Exception):\ \S | ^(?:[a-z_]\w*\.)+[A-Z]\w+:\ \S
    # compilers and shells
    | ^(?i:error|fatal)(?:\[\w+\])?: | ^\S+:\ (?:fatal\ )?error(?:\ \w+)?: | ^\[ERROR\] | ^npm\ (?:ERR!|error)
    | :\ (?:command\ not\ found|No\ such\ file\ or\ directory|Permission\ denied)
    # failed tests
    | ^\s*(?:---\ )?(?:FAIL|FAILED|ERROR)(?::|\ |\t|$) | ^\S+::.*\ (?:FAILED|ERROR)\b
    | \.\.\.\ (?:FAIL|FAILED|ERROR)\s*$
    | ^_{3,}\ \S.*\ _{3,}\s*$ | ^not\ ok\ \d | ^\s*[●✕✗]\ \S
    # totals
    | \b\d+\ (?:passed|failed|passing|failing)\b | \b\d+\ errors?\ in\  | ^Ran\ \d+\ tests? | ^OK(?:\ \(.*\))?\s*$
    | \bTests\ run:\ \d | \bBUILD\ (?:FAILURE|FAILED|SUCCESS)
    """,
    re.VERBOSE,
)


def error_lines(lines: Sequence[str]) -> set[int]:
    """Find exit statuses, exceptions, failed tests and test totals."""
    return {index for index, line in enumerate(lines) if _ERROR_LINE.search(visible(line))}
