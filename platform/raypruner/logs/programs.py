"""What is known of common programs: the kind of output that each gives, and whether it changes anything."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile

from raypruner.text.shell import UNKNOWN, Command, split_commands


class Effect(IntEnum):
    READS = 0
    REPEATABLE = 1
    """Tests, linters and builds write only what they would write again."""
    CHANGES = 2
    """Anything that is not known counts as a change."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VIEWERS = _names("cat nl head tail sed awk gawk bat batcat less more tac type get-content gc jq yq")
_SEARCHERS = _names("grep egrep fgrep zgrep rg ag ack select-string findstr search_dir search_file")
_LISTERS = _names("ls dir find fd tree eza du get-childitem gci find_file")
_FILTERS = _names("sort uniq cut tr wc column paste fold expand rev base64 comm select-object")
# These print nothing, or only a heading between the parts of a chained call.
_QUIET = _names("cd pushd popd pwd echo printf true false : test [ [[ set export for done fi } sleep exit")
_REPORTERS = _names(
    "which whoami id uname stat file df free ps printenv env realpath readlink basename dirname cmp md5sum "
    "sha256sum shasum lsof"
)
_READERS = _VIEWERS | _SEARCHERS | _LISTERS | _FILTERS | _QUIET | _REPORTERS | {"diff"}
# SWE-agent's editor is a set of shell commands.
_PAGERS = _names("goto scroll_up scroll_down")
_EDITORS = _names("edit create insert apply_patch")
_SHELLS = _names("bash sh zsh dash pwsh powershell")
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|ruby|perl")
_SCRIPT_READS = re.compile(r"\bopen\(|\.read_text\(|readFileSync\(|File\.read|Bun\.file\(|\bgetsource\(|\blinecache\b")
_SCRIPT_ACTS = re.compile(
    r"""(?<!stdout\.)\bwrite|subprocess|\bexec|\bsystem\b|\bassert\b|,\s?['"][wa]b?['"]|\bfrom (?!pathlib)\S+ import"""
)

# The words that come before the program itself.
_PREFIX = re.compile(
    r"(?:\w+=\S*|do|then|else|elif|if|while|until|!|\{|time|sudo|command(?! -[vV])|nohup|rtk|bunx"
    r"|env(?: -u \w+)*(?= \S)|nice(?: -n \d+)?|g?timeout(?: -\S+)* [\d.]+[smh]?|npx(?: -\S+)*"
    r"|xargs(?: -[InPLd] \S+| -\S+)*|(?:uv|poetry|pipenv|pdm|hatch) run|(?:bundle|pnpm|npm|yarn) exec"
    r"|mise (?:x|exec)(?: \S+@\S+)* --|(?:\S*/)?python[\d.]* -m) "
)
_PREFIX_WORDS = 12
_DEEPEST_SHELL = 3

_READING_SUBCOMMAND = re.compile(
    r"""(?:
      git\ (?:diff|show|log|status|blame|grep|ls-files|ls-tree|ls-remote|rev-parse|rev-list|cat-file|describe|shortlog
        |merge-base|show-ref|for-each-ref|check-ignore|diff-tree|range-diff|(?:stash|worktree)\ list|stash\ show
        |config\ (?:--get\S*|--list|-l)|remote\ (?:get-url|show)|tag\ (?:-l|--list)
        |(?:branch|remote|tag|reflog)(?:\ (?:-[arv]+|--all|--list|--show-current))*$)
    | (?:gh|glab)\ (?:(?:issue|pr|mr|run|repo|release|workflow)\ (?:view|list|diff|checks|status)|search
        |api(?!.*\ (?:-[XfF]|--method|--field|--raw-field|--input)))
    | (?:kubectl|oc)(?:\ (?:-n|--namespace|--context)[\ =]\S+)*\ (?:get|describe|logs|top|explain)
    | (?:docker|podman|docker-compose)(?:\ compose)?\ (?:ps|images|logs|inspect)
    | go\ (?:doc|list|version)|cargo\ (?:tree|metadata)|(?:npm|pnpm|pip3?)\ (?:ls|list|show|view|freeze)
    | systemctl\ status|helm\ (?:list|status|get)|terraform\ show|command\ -[vV]
    )(?:\ |$)""",
    re.VERBOSE,
)
# Each of these options makes a program that otherwise only reads write a file or run another program.
_WRITING_OPTION = {
    "sed": r" -[a-zA-Z]*[if]| --in-place| --file|[\s;{}/\d$][gpI]*[wWe](?:[ ;]|$)",
    "awk": r"system|getline|\bprintf?\b[^;}]{0,200}[>|]| -[if]",
    "find": r" -(?:delete|ok|fprint|fls)",
    "fd": r" -[a-zA-Z]*[xX]| --exec",
    "sort": r" -[a-zA-Z]*o| --output",
    "tree": r" -o",
    "base64": r" -o",
    "uniq": r" [^-]\S* [^-]",
    "yq": r" -[a-zA-Z]*[is]| --inplace",
    "rg": r" --pre\b",
    "git": r" --output| -O| --open-files",
    "gh": r" --web| -w\b",
}
_CHECKER = re.compile(
    r"""(?:
      pytest|py\.test|unittest|runtests\.py|mypy|pyright|pylint|flake8|ruff\ check
    | jest|vitest|mocha|tsc|vue-tsc|eslint|oxlint|stylelint|biome\ (?:check|lint|ci)|node\ --(?:test|check)
    | (?:bun|deno|playwright)\ test|rspec|rubocop
    | phpunit|phpstan|shellcheck|golangci-lint\ run|staticcheck|gofmt\ -[ld]|go\ (?:test|build|vet)|ctest
    | cmake\ --build(?!.*\ (?:-t|--target))|(?:tox|nox)(?:\ -[es]\ (?:py\S*|lint|tests?))?$
    | cargo(?:\ \+\S+)?\ (?:test|build|check|clippy|nextest\ run)
    | (?:dotnet|swift|mix|vite|next)\ (?:test|build)(?!.*\ [-/]t(?:arget)?:)|zig\ (?:test|build\ test|build$)
    | gcc|g\+\+|cc|c\+\+|clang|clang\+\+|javac|kotlinc|rustc|terraform\ validate
    | (?:cargo\ fmt|ruff\ format|black|prettier)(?=.*\ --check)
    )(?:\ |$)""",
    re.VERBOSE,
)
_TASK_RUNNERS = _names("make just task ninja npm pnpm yarn bun mise mvn mvnw gradle gradlew rake")
_CHECKING_TASK = re.compile(
    r"(?::[\w-]+)*:?(?:tests?|lint|check|build|compile|type-?check|tsc|vet|verify|package|all)\b.*"
)
_CHANGING_WORD = re.compile(r"fix|write|update|bless|deploy|publish|release|migrat|install|push|upload|seed|reset|prod")
_CHANGING_OPTION = re.compile(r"-[uw]|--?[\w-]*(?:fix|write|update|bless|apply|auto-?correct|watch).*|install")


@lru_cache(maxsize=256)
def programs_in(script: str, depth: int = 0) -> tuple[Command, ...]:
    """Return the commands of a script. The first word of each is the bare name of the program that does the work."""
    return tuple(found for command in split_commands(script) for found in _unwrap(command, depth))


def _unwrap(command: Command, depth: int) -> Iterator[Command]:
    words, start, piped = command.words, 0, command.piped
    while prefix := _PREFIX.match(
        " ".join(w[:200].replace(" ", "_") for w in words[start : start + _PREFIX_WORDS]) + " "
    ):
        start += prefix[0].count(" ")
        piped &= not prefix[0].startswith("xargs")
    name, *rest = words[start:] or ["true"]
    settings = [word for word in words[:start] if re.match(r"\w++=", word)]
    is_own_script = name.startswith("./")
    name = re.split(r"[/\\]", name)[-1].lower().removesuffix(".exe")
    if is_own_script and name in _READERS:
        name = UNKNOWN
    if name in _SHELLS and len(rest) > 1 and re.fullmatch(r"-\w*c|-Command", rest[-2]) and depth < _DEEPEST_SHELL:
        yield from programs_in(rest[-1], depth + 1)
        name, rest = "true", []
    while name == "git" and rest and rest[0].startswith("-") and rest[0] != "-c":
        del rest[: 2 if rest[0] == "-C" else 1]
    yield replace(command, words=[name, *rest], piped=piped, settings=settings)
    for place, word in enumerate(rest if name == "find" else ()):
        if word in ("-exec", "-execdir"):
            words = list(
                takewhile(lambda one: one not in (";", "+", "-exec", "-execdir"), rest[place + 1 : place + 99])
            )
            yield from _unwrap(Command(words), depth + 1)


def operands(command: Command) -> list[str]:
    return [word for word in command.words[1:] if not word.startswith("-")]


def output_kind(command: Command) -> str | None:
    """Return one of `kinds.KINDS`, or None if the command adds nothing of its own to the output."""
    name, *rest = command.words
    if command.captured or name in _QUIET or (name in _FILTERS | _VIEWERS | _SEARCHERS and command.piped):
        return None
    if name == "str_replace_editor":
        return "file" if rest[:1] == ["view"] else "edit"
    if name in _EDITORS or (name in _VIEWERS and effect_of(command) is Effect.CHANGES and name != "awk"):
        return "edit"
    if name in _VIEWERS | _PAGERS or name == "open" or _is_viewing_script(command):
        return "file"
    if name in _LISTERS or name == "wc" or (name == "rg" and "--files" in rest):
        return "listing"
    if name in _SEARCHERS:
        return "search"
    if name in ("diff", "submit") or command.words[:3] == ["gh", "pr", "diff"]:
        return "diff"
    return _git_kind(rest) if name == "git" and rest else "run"


def _git_kind(words: list[str]) -> str:
    if words[0] == "show" and any(re.match(r"(?!-)[^:\s]*:[^\s%]", word) for word in words):
        return "file"
    if "--check" in words:
        return "run"
    kinds = {"diff": "diff", "show": "diff", "grep": "search", "blame": "file", "cat-file": "file"}
    return kinds.get(words[0], "listing" if words[0] in ("log", "ls-files", "ls-tree") else "run")


def script_of(command: Command) -> str:
    """Return the program text that an interpreter was given inline, if any."""
    return "\n".join([*command.words[2:], command.document]) if _INTERPRETER.fullmatch(command.words[0]) else ""


def _is_viewing_script(command: Command) -> bool:
    script = script_of(command)
    return bool(_SCRIPT_READS.search(script)) and not _SCRIPT_ACTS.search(script)


def effect_of(command: Command) -> Effect:
    name, line = command.words[0], " ".join(command.words)
    writing_option = _WRITING_OPTION.get("awk" if name == "gawk" else name)
    if command.writes_file or (writing_option and re.search(writing_option, line)):
        return Effect.CHANGES
    if name in _READERS:
        return Effect.READS
    if _READING_SUBCOMMAND.match(line) or command.words[:2] == ["str_replace_editor", "view"]:
        return Effect.READS
    if any(map(_CHANGING_OPTION.fullmatch, command.words)) or (name == "rubocop" and {"-a", "-A"} & {*command.words}):
        return Effect.CHANGES
    if any(_CHANGING_WORD.search(setting.lower()) for setting in (*command.settings, *_variables(command))):
        return Effect.CHANGES
    return Effect.REPEATABLE if _CHECKER.match(line) or _runs_checking_tasks(command) else Effect.CHANGES


def _variables(command: Command) -> list[str]:
    return [word for word in command.words[1:] if re.match(r"[A-Z_]++=", word)]


def _runs_checking_tasks(command: Command) -> bool:
    if command.words[0] not in _TASK_RUNNERS:
        return False
    own = command.words[: command.words.index("--")] if "--" in command.words else command.words
    tasks = [word for word in own[1:] if not re.fullmatch(r"-.*|\d+|\w+=.*|run", word)]
    builds_by_default = command.words[0] in ("make", "ninja")
    return (bool(tasks) or builds_by_default) and all(
        _CHECKING_TASK.fullmatch(task) and not _CHANGING_WORD.search(task) for task in tasks
    )
