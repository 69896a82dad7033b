"""A project, each agent's tools as its model calls them, and a model that follows markers back to hidden text."""

import json
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from provider import Call

TASK = "Wrapping drops the last word when max_lines is set. Find out why, then run the migration."
MODULES = ["textwrap", "shlex", "calendar", "fractions", "sched", "netrc", "queue", "cmd"]
MIGRATE = "python3 migrate.py"
LOG = [
    f"copied table_{n * 37 % 211:03} to shard {n % 7}, {n * 613 % 9973} rows in {n * 17 % 89} ms" for n in range(150)
]
MARKER = re.compile(r"^\(filtered \d+ lines: (\d+)-(\d+)[^\n]*\)$", re.MULTILINE)


def create_project(folder):
    """Real code, from the standard library."""
    for name in MODULES:
        lines = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text().splitlines(keepends=True)
        (folder / "lib").mkdir(exist_ok=True)
        (folder / "lib" / f"{name}.py").write_text("".join(lines[:220]))
    (folder / "migrate.py").write_text(f"print(*{LOG!r}, sep='\\n')\n")


class ShellTools:
    """mini's. The others' differ from them."""

    def shell(self, command):
        return Call("bash", {"command": command})

    def read(self, path):
        return self.shell(f"cat {path}")

    def read_range(self, path, first, last):
        return self.shell(f"sed -n '{first},{last}p' {path}")

    def text(self, output):
        return json.loads(output)["output"]

    def lines(self, output):
        """Those of the file that was read."""
        return self.text(output).splitlines()


class CodexTools(ShellTools):
    def shell(self, command):
        return Call("exec", f"const r = await tools.exec_command({{cmd:{json.dumps(command)}}}); text(r);")

    def text(self, output):
        return super().text(output.partition("Output:\n")[2])


class ClaudeTools(ShellTools):
    def shell(self, command):
        return Call("Bash", {"command": command})

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    def read_range(self, path, first, last):
        return Call("Read", {"file_path": str(path), "offset": first, "limit": last - first + 1})

    def text(self, output):
        return output

    def lines(self, output):
        return re.findall(r"^\d+\t(.*)$", output, re.MULTILINE)


class OpencodeTools(ClaudeTools):
    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run it"})

    def read(self, path):
        return Call("read", {"filePath": str(path)})

    def read_range(self, path, first, last):
        return Call("read", {"filePath": str(path), "offset": first, "limit": last - first + 1})

    def lines(self, output):
        return re.findall(r"^\d+: (.*)$", output, re.MULTILINE)


@dataclass
class Fetched:
    pruned: str
    path: Path
    first: int
    last: int
    lines: list


def reads_modules(tools, project, names=MODULES):
    """Returns what it saw of each file."""
    seen = {}
    for path in (project / "lib" / f"{name}.py" for name in names):
        seen[path] = tools.text((yield tools.read(path)))
    return seen


def follows_markers(tools, project, fetched):
    """Reads the code and runs the migration, and adds to `fetched` the largest gap of a file and of the log."""
    seen = yield from reads_modules(tools, project)
    path = min(seen, key=lambda path: len(seen[path]) / path.stat().st_size)
    fetched.append((yield from _fetch(tools, seen[path], path)))
    log = tools.text((yield tools.shell(MIGRATE)))
    fetched.append((yield from _fetch(tools, log, None)))


def _fetch(tools, pruned, path):
    """Knows only what the markers and the note say."""
    ranges = [(int(first), int(last)) for first, last in MARKER.findall(pruned)]
    assert ranges, f"nothing was pruned in {pruned!r}"
    first, last = max(ranges, key=lambda ends: ends[1] - ends[0])
    if named := re.search(r"read them in (.+?), which", pruned):
        path = Path(named[1])
    else:
        assert "read their range of the file again" in pruned
    return Fetched(pruned, path, first, last, tools.lines((yield tools.read_range(path, first, last))))
