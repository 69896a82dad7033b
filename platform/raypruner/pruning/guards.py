"""Guards keep outputs and lines whatever the head scores."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from raypruner.logs.kinds import shows_code
from raypruner.logs.step import Step
from raypruner.support.errors import require
from raypruner.text.lines import visible


@dataclass(frozen=True)
class GuardConfig:
    min_chars: int = 500
    error_lines: bool = True
    diff_headers: bool = True
    json: bool = True
    exempt_tools: tuple[str, ...] = ()
    exempt_paths: tuple[str, ...] = ("AGENTS.md", "CLAUDE.md")
    min_cut: float = 0.25
    min_code_cut: float = 0.5

    def __post_init__(self) -> None:
        require(self.min_chars >= 0, "min_chars must not be negative")
        for name in ("min_cut", "min_code_cut"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and under 1")


_WORD = re.compile(r"""[^\s'"`;|&<>(),=]+""")
_HUNK = re.compile(r"@@+ -\d")
_FILE_HEADER = (
    "diff -", "index ", "Index: ", "===", "old mode ", "new mode ", "new file mode ", "deleted file mode ",
    "similarity index ", "rename from ", "rename to ", "copy from ", "copy to ",
)  # fmt: skip


def reason_to_skip(step: Step, config: GuardConfig) -> str | None:
    """Return why this output passes through unscored, or None if it is to be scored."""
    if not step.output or len(step.output) < config.min_chars:
        return "short"
    if any(fnmatchcase(step.call.name, pattern) for pattern in config.exempt_tools):
        return "exempt_tool"
    paths = [f"/{word}" for word in _WORD.findall(step.call.argument_text().replace("\\", "/"))]
    if any(fnmatchcase(path, f"*/{pattern.lstrip('/')}") for pattern in config.exempt_paths for path in paths):
        return "exempt_path"
    if "\n" not in step.output[:-1]:
        return "one_line"
    return None


def cuts_too_little(step: Step, pruned: str, config: GuardConfig) -> bool:
    """A small cut never repays the cache miss of changing an output that the model has read."""
    # If much of a file is needed, the agent is working on it and may write it out again whole.
    least = config.min_code_cut if shows_code(step) else config.min_cut
    return step.reply is not None and len(pruned) > (1 - least) * len(step.output)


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


def diff_headers(lines: Sequence[str], keep: Sequence[bool]) -> set[int]:
    """Find the file and hunk headers above kept lines of a unified diff."""
    plain = [visible(line) for line in lines]
    needed: set[int] = set()
    file_header = range(0)
    hunk: int | None = None
    for index, line in enumerate(plain):
        if _HUNK.match(line):
            hunk = index
            file_header = _file_header_above(plain, index) or file_header
        elif _file_header_above(plain, index + 2) or (line.strip() and line[0] not in " +-\\"):
            hunk = None
        if hunk is not None and keep[index]:
            needed.update(file_header, [hunk])
    return needed


def _file_header_above(lines: Sequence[str], hunk: int) -> range:
    """Find the `---` and `+++` pair right above a hunk header, with git's lines above them."""
    if not 2 <= hunk < len(lines) or not _HUNK.match(lines[hunk]):
        return range(0)
    if not (lines[hunk - 2].startswith("--- ") and lines[hunk - 1].startswith("+++ ")):
        return range(0)
    start = hunk - 2
    while start and not lines[start].startswith("diff -") and lines[start - 1].startswith(_FILE_HEADER):
        start -= 1
    return range(start, hunk)
