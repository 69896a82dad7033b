"""Guards keep outputs and lines whatever the head scores."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from raypruner.logs.framing import inserted_lines, notice_lines
from raypruner.logs.kinds import kinds_of, script_tools, shows_code, simple_commands, starting_call
from raypruner.logs.programs import output_kind
from raypruner.logs.protected import reason_to_protect
from raypruner.logs.step import Call, Step
from raypruner.logs.views import path_arguments, viewed_files
from raypruner.support.errors import require
from raypruner.text.diagnostics import Origin, error_lines
from raypruner.text.patterns import any_of
from raypruner.text.state import conflict_lines, state_lines


@dataclass(frozen=True)
class GuardConfig:
    min_chars: int = 2500
    max_chars: int = 500_000
    max_lines: int = 10_000
    error_lines: bool = True
    state_lines: bool = True
    diff_headers: bool = True
    data_context: bool = True
    json: bool = True
    prune_tools: tuple[str, ...] = ()
    exempt_tools: tuple[str, ...] = ()
    exempt_paths: tuple[str, ...] = ("AGENTS.md", "CLAUDE.md")
    min_cut: float = 0.25
    min_code_cut: float = 0.5

    def __post_init__(self) -> None:
        require(self.min_chars >= 0, "min_chars must not be negative")
        for name in ("max_chars", "max_lines"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("min_cut", "min_code_cut"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and under 1")


_WORD = re.compile(r"""[^\s'"`;|&<>(),=]+""")
# Any other file is taken for source, configuration or a document.
_LOG_FILE = any_of(
    r"\.(?:log|out|output|err|txt|jsonl|ndjson|trace|tap|trx)(?:\.\d+|\.gz)?$",
    r"(?:^|[/\\])(?:logs?/[^.]*|[\w-]*(?:log|stderr|stdout|out|output|messages))$|^/tmp/[^./]+$",
    r"(?:error|fail|result|report|junit|test-)[^/]*\.(?:xml|json)$",
)
_DATA_FILE = re.compile(
    r"(?i)\.(?:json[c5l]?|ya?ml|toml|ini|cfg|conf|lock|[ct]sv|mdx?|txt|tf\w*|ipynb)$|(?:^|/)[^./]*$|/\.\w+$"
)
_LINTER = any_of(
    r"lint|clippy|dotnet format|analy[sz]e",
    r"\b(?:vet|ruff|flake8|mypy|pyright|rubocop|shellcheck|staticcheck|biome|tidy|prettier)\b",
)


def reason_to_skip(step: Step, config: GuardConfig) -> str | None:
    """Return why this output passes through unscored, or None if it is to be scored."""
    if not step.output or len(step.output) < config.min_chars:
        return "short"
    if len(step.output) > config.max_chars or step.output.count("\n", 0, -1) >= config.max_lines:
        return "too_large"
    return protected(step, config) or (None if "\n" in step.output[:-1] else "one_line")


def protected(step: Step, config: GuardConfig) -> str | None:
    """Return why this output must never be changed, whatever its size, or None if it may be."""
    if _matches(step.call.name, config.exempt_tools):
        return "exempt_tool"
    paths = {f"/{word}" for word in _WORD.findall(_naming_text(step.call).replace("\\", "/"))}
    patterns = [f"*/{pattern.lstrip('/')}" for pattern in config.exempt_paths]
    if any(_matches(path, patterns) for path in paths):
        return "exempt_path"
    if reason := reason_to_protect(step):
        return reason
    call = starting_call(step)
    is_named = any(_matches(name, config.prune_tools) for name in (call.name, *script_tools(call)))
    return "unknown_tool" if "other" in kinds_of(call) and not is_named else None


def _naming_text(call: Call) -> str:
    """Leave out what an edit writes and what a commit says, which may mention any file."""
    commands = simple_commands(call)
    if any(command.words[:2] == ["git", "commit"] for command in commands):
        return " ".join(word for command in commands if command.words[0] != "git" for word in command.words)
    is_edit = not commands and kinds_of(call) == {"edit"}
    return " ".join(path_arguments(call)) if is_edit else call.argument_text()


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def cuts_too_little(step: Step, pruned: str, config: GuardConfig) -> bool:
    """A small cut never repays the cache miss of changing an output that the model has read."""
    # If much of a file is needed, the agent is working on it and may write it out again whole.
    least = config.min_code_cut if shows_code(step) else config.min_cut
    return step.reply is not None and len(pruned) > (1 - least) * len(step.output)


def origin_of(step: Step) -> Origin:
    call = starting_call(step)
    commands, kinds = simple_commands(call), kinds_of(call)
    readers = [command for command in commands if output_kind(command) in ("file", "search")]
    files = [*viewed_files(step), *path_arguments(call), *(command.words[-1] for command in readers)]
    reads_log = bool(kinds & {"file", "search"}) and any(_LOG_FILE.search(file[-200:].lower()) for file in files)
    if not (reads_log or kinds & {"run", "other"}):
        return Origin.SOURCE
    if kinds & {"file", "search", "edit"} and not reads_log:
        return Origin.MIXED
    is_linter = any(_LINTER.search(" ".join(command.words[:4])) for command in commands)
    return Origin.LINTER if is_linter else Origin.PROGRAM


def may_hold_data(step: Step) -> bool:
    """Any output may hold JSON, YAML or a table, except a view of source files alone."""
    files = viewed_files(step) if kinds_of(step.call) == {"file"} else []
    return not files or any(_DATA_FILE.search(file[-200:]) for file in files)


def required_lines(lines: Sequence[str], origin: Origin, config: GuardConfig) -> set[int]:
    """Return the lines that stay even if the head keeps none."""
    required = inserted_lines(lines) | notice_lines(lines)
    if config.error_lines:
        required |= error_lines(lines, origin)
    if config.state_lines:
        required |= conflict_lines(lines) | (set() if origin is Origin.SOURCE else state_lines(lines))
    return required | (json_lines(lines) if config.json else set())


def json_lines(lines: Sequence[str]) -> set[int]:
    """Find a one-line JSON document that makes up most of the output."""
    index = max(range(len(lines)), key=lambda i: len(lines[i]))
    if 2 * len(lines[index]) < sum(map(len, lines)):
        return set()
    try:
        json.loads(lines[index].strip().removeprefix("<output>").removesuffix("</output>"))
    except (ValueError, RecursionError):
        return set()
    return {index}
