"""What was read, and what was left out and why."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from raypruner.support.console import counted, say
from raypruner.support.errors import UserError

_MOST_PROBLEMS_A_FILE, _MOST_FILES_NAMED = 3, 20


@dataclass
class Report:
    files: int = 0
    runs: Counter[str] = field(default_factory=Counter)
    outputs: Counter[str] = field(default_factory=Counter)
    """Runs and outputs are counted by format."""
    left_out: Counter[str] = field(default_factory=Counter)
    """These outputs are counted by reason."""
    skipped: list[str] = field(default_factory=list)
    """Files that gave nothing, each with its reason."""
    problems: list[str] = field(default_factory=list)
    """Faults in files that were read in part."""

    def __iadd__(self, other: Self) -> Self:
        for name, value in vars(other).items():
            total = getattr(self, name)
            total += value
            setattr(self, name, total)
        return self

    def close_file(self, name: str, problems: list[str], count: int) -> None:
        """Finish the report of one file. `problems` are its first faults, and `count` is how many it had."""
        if not self.outputs.total():
            reason = "holds no tool output" if self.runs else "is empty"
            self.skipped.append(problems[0] if problems else f"{name}: {reason}")
            self.runs.clear()
            self.files = 0
            return
        self.problems += problems[:_MOST_PROBLEMS_A_FILE]
        if count > _MOST_PROBLEMS_A_FILE:
            self.problems.append(f"{name}: {count - _MOST_PROBLEMS_A_FILE} more faults")

    def say(self) -> None:
        """Print the report, or raise if nothing at all was read."""
        if not self.files and len(self.skipped) == 1:
            raise UserError(self.skipped[0])
        for line in self.skipped[:_MOST_FILES_NAMED]:
            say(f"skipped {line}")
        if len(self.skipped) > _MOST_FILES_NAMED:
            say(f"skipped {len(self.skipped) - _MOST_FILES_NAMED:,} more")
        for line in self.problems:
            say(f"warning: {line}; the complete steps were read")
        if not self.files:
            raise UserError(f"none of the {len(self.skipped)} files holds a tool output in a known log format")
        formats = ", ".join(f"{name} {count:,}" for name, count in self.outputs.most_common())
        runs = f" of {counted(self.runs.total(), 'run')}" if self.runs else ""
        skipped = f"; skipped {counted(len(self.skipped), 'file')}" if self.skipped else ""
        outputs = counted(self.outputs.total(), "tool output")
        say(f"read {outputs}{runs} from {counted(self.files, 'file')} ({formats}){skipped}")
        for reason, count in (+self.left_out).most_common():
            say(f"left out {counted(count, 'output')}: {reason}")
