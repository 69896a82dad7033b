"""Viewers, task runners and log collectors put their own text before each line that a program printed."""

import re

from raypruner.text.error_forms import ERROR
from raypruner.text.lines import plain
from raypruner.text.patterns import any_of

_TASK = r"(?:build|compile|test|e2e|lint|check|type-?check|dev|start)(?:[:-]\w++)*+"
_NO_LEVEL = rf"(?! *+(?:{ERROR}|(?i:err|fail|warn|crit|emerg|alert|debug|ok\b)|INFO|RUN))"
_ONE = any_of(
    r" *+\d++[\t→]|(?:\S+?\.(?:log|out|output)[:-])?\d++(?::(?!\d\d?[: ])|-(?!\d\d-)) ?",  # `Read` and `grep -n`
    r"(?:[^\t]++\t[^\t]++\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:]{8}\.\d{7,9}Z ?",  # GitHub Actions, Docker and Kubernetes
    r"[A-Z][a-z]{2} [ \d]\d [\d:]{8} \S++ [\w.-]++\[\d++\]: ",  # journalctl
    rf"#\d++ \d++\.\d++ |{_NO_LEVEL}[a-z][\w.-]*+ ++\| ",  # Docker and Compose
    rf"@?[\w/.-]++:{_TASK}: |(?:\.|[\w@.-]++/[\w/.-]++) {_TASK}: |@[\w-]++/[\w-]++: ",  # Turborepo, pnpm and Lerna
    rf"\[{_NO_LEVEL}(?!\d++/)[\w@:/.-]{{1,80}}+(?: [\d:.]*+)? *+\] ",  # mise, concurrently, Jenkins, sbt and kubectl
    r"==\d++== |│ (?!$)|remote: | *+\d++>",  # Valgrind, Terraform, git's hooks and MSBuild
)
# A CI log that is read with line numbers has several.
_PREFIXES = re.compile(f"(?:{_ONE.pattern}){{1,3}}")
_GO_EVENT = re.compile(r'\{"Time":"[^"]++","Action":"\w++"(?:.*?"Output":"((?:[^"\\]|\\[^n])*+))?')


def printed_text(line: str) -> str:
    """Return what the program itself printed on this line, without colours."""
    text = plain(line)
    # On an empty line, the space or tab that ends the prefix has been stripped.
    if prefix := _PREFIXES.match(text + ("\t" if line.rstrip("\r\n").endswith("\t") else " ")):
        text = text[prefix.end() :]
    event = _GO_EVENT.match(text)  # `go test -json`
    return (event[1] or "").replace("\\t", "\t") if event else text
