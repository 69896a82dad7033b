"""A call's name and arguments tell what kind of output it gives."""

import re

from raypruner.logs.step import Step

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


def shows_code(step: Step) -> bool:
    return kind_of(step) in ("file", "edit")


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
