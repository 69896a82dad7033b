"""Version 1 of the cues reads these patterns. Stored heads keep their scores only while they stay as they are.

The guards have their own, in `logs.kinds` and `text.diagnostics`, which are free to improve.
"""

import re
from collections.abc import Sequence

from raypruner.logs.step import Step
from raypruner.text.lines import visible

_FIRST = r"(?:^|&&|;|\n)\s*"
# The first that matches the tool's name and the start of its arguments.
_PATTERNS = {
    "edit": rf"{_FIRST}(?:edit|multiedit|write|create|str_replace|insert|apply_patch|undo_edit)\b",
    "run": rf"{_FIRST}(?:\w+=\S+ +|timeout \S+ +)*(?:\S*/)?(?:python[\d.]*|pytest|runtests\.py|tox|make|mvnw?|gradlew?"
    r"|javac?|npm|npx|node|cargo|go|pip3?|uv|bash|sh|execute_ipython_cell)(?:\s|$)",
    "diff": rf"{_FIRST}(?:git(?: -\S+)* +(?:diff|show)|diff|submit)\b",
    "search": rf"(?:{_FIRST}|xargs +|-exec +|git +)(?:e?grep|rg|ag|search_dir|search_file)\b",
    "listing": rf"{_FIRST}(?:ls|find|tree|glob|find_file)\b",
    "file": rf"{_FIRST}(?:cat(?! *(?:>|<<))|nl|sed +-n|head|tail|awk|open|goto|scroll_\w+|view|read(?:_file)?)\b",
}
_COMPILED = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _PATTERNS.items()}
_HERE_DOCUMENT = re.compile(r"(<<-? ?['\"]?(\w+)['\"]?[^\n]*)\n.*?(?:\n\2\b|\Z)", re.DOTALL)
_SHELLS = ("bash", "sh")
KINDS = (*_PATTERNS, "other")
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


def kind_of(step: Step) -> str:
    name, arguments = step.call.name, step.call.arguments
    command = arguments.get("command")
    text = _HERE_DOCUMENT.sub(r"\1", command if isinstance(command, str) else step.call.argument_text())[:2000]
    text = re.sub(r"^str_replace_editor ", "", text)
    if name.lower() not in _SHELLS:
        text = f"{name}\n{text}"
    kind = next((kind for kind, pattern in _COMPILED.items() if pattern.search(text)), "other")
    # Editors view folders and files with one command.
    return "listing" if kind == "file" and "files and directories" in step.output[:200] else kind
