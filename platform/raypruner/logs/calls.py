"""What a call runs: the shell commands of any agent's tools, and the calls inside a Codex script."""

import re
import shlex
from functools import lru_cache
from typing import Any, NamedTuple

from raypruner.logs.step import Call

_SHELL_TOOL = re.compile(
    r"(?:^|[._-])(?:bash|sh|zsh|shell|powershell|terminal|exec|execute|run|command|cmd)$"
    r"|^(?:local|run)_shell|^(?:Bash|Shell|Terminal)[A-Z]\w*$",
    re.IGNORECASE,
)
_SHELL_PROGRAM = re.compile(r"(?:.*[/\\])?(?:(?:ba|z|da)?sh|pwsh|powershell)(?:\.exe)?")
_LITERAL_OR_COMMENT = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL
)
_JS_ESCAPE = re.compile(r"\\(u\{[\da-fA-F]{1,5}\}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|.)", re.DOTALL)
_JS_CHARACTERS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
# The patterns below read a script in which each string literal has been replaced by its number in quotes.
_TOOL_CALL = re.compile(r"\btools\.(\w+)\s*\(")
_CMD = re.compile(r'[{,]\s*cmd\s*(?::\s*(?:(String\.raw)?"(\d+)"|(\w+))\s*)?[,}]')
_CONSTANT = re.compile(r'\bconst\s+(\w+)\s*=\s*"(\d+)"\s*(?:;|$)', re.MULTILINE)
_RESULT_NAME = re.compile(
    r"\b(?:const|let)\s+(?:(\w+)\s*=\s*await\s+tools\.|\[([\w\s,]+)\]\s*=\s*await\s+Promise\.all\()"
)
_PRINTED = re.compile(r'\btext\((?:"\d+" ?\+ ?)?(?:JSON\.stringify\()?\(?(await\s+tools\b|\w+(?=(?:\.output)?\))|)')
_BRANCHES = re.compile(r"\b(?:if|for|while|function|try|switch)\b|=>|\?|&&")
_PRINTS_ALL_IN_ORDER = re.compile(
    r"\s*const (\w+) ?= ?await Promise\.all\(\[(?:\s*tools\.\w+\([^()]*\),?)+\s*\]\);?\s*"
    r"(?:for ?\(const \w+ of \1\)|\1\.forEach\(\(?\w+(?:, ?\w+)?\)? ?=>)[\s{]*text\((?:(?!text\(|tools\.)[^\[])*+"
)
_LONGEST_CACHED_SCRIPT = 8000


class _Script(NamedTuple):
    calls: tuple[Call, ...] = ()
    printed: tuple[Call, ...] = ()


def commands_of(call: Call) -> list[str]:
    """List the shell commands that a call runs. Those that a script computes as it runs are left out."""
    if is_script(call):
        return [inner.arguments["cmd"] for inner in script_calls(call) if "cmd" in inner.arguments]
    if not _SHELL_TOOL.search(call.name):
        return []
    arguments = call.arguments
    given = arguments.get("command") or arguments.get("cmd") or arguments.get("commands") or arguments.get("input")
    if isinstance(given, list) and given is not arguments.get("commands"):
        given = _from_argv(given)
    return [command for command in (given if isinstance(given, list) else [given]) if isinstance(command, str)]


def is_script(call: Call) -> bool:
    """Codex's `exec` tool takes JavaScript, which calls its other tools."""
    return call.name.rpartition(".")[2] == "exec" and isinstance(call.arguments.get("input"), str)


def script_calls(call: Call) -> list[Call]:
    """List the tool calls written in a script. Their only argument is `cmd`, where that is a literal."""
    return list(_script_of(call).calls)


def printed_calls(call: Call) -> list[Call]:
    """List the call whose result each `text(...)` of a script prints, or nothing unless all are certain."""
    return list(_script_of(call).printed)


def _from_argv(argv: list[Any]) -> str:
    words = list(map(str, argv))
    is_wrapped = len(words) >= 3 and _SHELL_PROGRAM.fullmatch(words[0]) and words[-2] in ("-c", "-lc", "-Command")
    return words[-1] if is_wrapped else shlex.join(words)


def _script_of(call: Call) -> _Script:
    if not is_script(call):
        return _Script()
    source = call.arguments["input"]
    # Every request of a run repeats its scripts.
    return _parse(source) if len(source) <= _LONGEST_CACHED_SCRIPT else _parse.__wrapped__(source)


@lru_cache(maxsize=1024)
def _parse(source: str) -> _Script:
    literals: list[str] = []

    def numbered(found: re.Match[str]) -> str:
        if found[0][0] == "/" or found[0][1:-1] == "cmd":
            return " " if found[0][0] == "/" else "cmd"
        literals.append(found[0][1:-1])
        return f'"{len(literals) - 1}"'

    code = _LITERAL_OR_COMMENT.sub(numbered, source)
    constants, calls = dict(_CONSTANT.findall(code)), []
    _, *pieces = _TOOL_CALL.split(code)
    for name, rest in zip(pieces[::2], pieces[1::2], strict=True):
        arguments = {}
        given = name == "exec_command" and _CMD.search(rest.partition(";")[0])
        if given and (number := given[2] or constants.get(given[3] or "cmd")):
            literal = literals[int(number)]
            arguments["cmd"] = literal if given[1] else _JS_ESCAPE.sub(_unescape, literal)
        calls.append(Call(name, arguments))
    return _Script(tuple(calls), tuple(_printed(code, calls)))


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:].strip("{}"), 16)) if len(code) > 1 else _JS_CHARACTERS.get(code, code)


def _printed(code: str, calls: list[Call]) -> list[Call]:
    if _PRINTS_ALL_IN_ORDER.fullmatch(code):
        return calls
    if _BRANCHES.search(code):
        return []
    printed = _PRINTED.findall(code)
    if len(printed) == len(calls) and all("tools" in name.split() for name in printed):
        return calls
    names = [name for one, several in _RESULT_NAME.findall(code) for name in re.findall(r"\w+", one or several)]
    if not len(set(names)) == len(names) == len(calls) or not set(printed) <= set(names):
        return []
    call_of = dict(zip(names, calls, strict=True))
    return [call_of[name] for name in printed]
