"""The parts of an output: its files, hunks and search hits, on top of the layout of its code."""

import re
from enum import IntEnum

import numpy as np

from raypruner.text.layout import Layout
from raypruner.text.lines import split_lines

_HIT_IN_FILE = re.compile(r"(?=[^\s:]{0,200}[./])([^\s:]{1,280}?)(:\d+:|-\d+-|:)")
_HIT = re.compile(r"\d+([:-])")
_SECTION = re.compile(r"diff --git|commit [0-9a-f]{7}|={2,80} ?\S|-{3,80} ?\w.{0,200}-{3}|==> |Output:|--$")
_FILE_HEADERS = ("index ", "--- ", "+++ ", "new file", "deleted file")


class Role(IntEnum):
    PLAIN = 0
    UNCHANGED = 1
    ADDED = 2
    REMOVED = 3
    HUNK_HEADER = 4
    DIFF_HEADER = 5
    FILE_HEADER = 6
    HIT = 7
    BESIDE_HIT = 8


_ROLE_OF_SIGN = {" ": Role.UNCHANGED, "+": Role.ADDED, "-": Role.REMOVED}


class Structure:
    """Each array has an entry for each line. A group is given by the first line of the group that holds the line."""

    def __init__(self, output: str) -> None:
        self.lines = split_lines(output)
        self.rows = np.arange(len(self.lines))
        roles, self.paths = _roles_and_paths(self.lines)
        self.roles = np.array(roles)
        # Without its signs, a diff has the layout of its code.
        signed = _ROLE_OF_SIGN.values()
        unsigned = (line[1:] or "\n" if role in signed else line for line, role in zip(self.lines, roles, strict=True))
        self.layout = layout = Layout.of("".join(unsigned))
        self.texts = [text.strip() for text in layout.texts]
        self.changed = np.isin(self.roles, (Role.ADDED, Role.REMOVED))
        self.closes = np.array([text.startswith((")", "]", "}")) for text in self.texts])

        numbers, before = layout.numbers, np.roll(layout.numbers, 1)
        self.jumps = (numbers > 0) & (before > 0) & (numbers - before != 1)
        renumbered = (self.roles < Role.HIT) & (self.jumps | ((numbers > 0) != (before > 0)))
        new_path = np.array([path != last for path, last in zip(self.paths, ["", *self.paths], strict=False)])
        self.opens_section = renumbered | new_path | [bool(_SECTION.match(line)) for line in self.lines]
        opens_hunk = self.opens_section | (self.roles == Role.HUNK_HEADER)
        unindented = (layout.indents == 0) & ~layout.blank & ~self.closes
        self.opens_top_level = unindented & ~np.roll(layout.prose & unindented, 1)
        self.groups = {
            "block": layout.blocks,
            "paragraph": layout.paragraphs,
            "top_level": self._groups_from(self.opens_top_level | opens_hunk),
            "hunk": self._groups_from(opens_hunk | self.jumps),
            "section": self._groups_from(self.opens_section),
        }
        self.depths, self.subtree_ends = _nesting(layout.parents.tolist())

    def _groups_from(self, opens: np.ndarray) -> np.ndarray:
        return np.maximum.accumulate(np.where(opens, self.rows, 0))

    def ends_of(self, groups: np.ndarray) -> np.ndarray:
        return groups + np.bincount(groups)[groups]

    def spans(self) -> np.ndarray:
        """Return [lines, spans, 2]: the start and end, counted from each line, of the stretches that it looks at."""
        rows, parents, blocks = self.rows, self.layout.parents, self.layout.blocks
        spans = [
            *((line, line + 1) for line in (rows - 1, rows + 1, parents, blocks)),
            *((line, self.subtree_ends[line]) for line in (rows, parents)),
            *((group, self.ends_of(group)) for name, group in self.groups.items() if name != "hunk"),
            (rows - 8, rows),
            (rows + 1, rows + 9),
            (0 * rows, 0 * rows + len(rows)),
        ]
        return (np.clip(spans, 0, len(rows)) - rows).transpose(2, 0, 1).astype(np.int32)


def _roles_and_paths(lines: list[str]) -> tuple[list[Role], list[str]]:
    """Find each line's role in a diff or a search, and the file that it belongs to if the output names one."""
    roles, paths, in_hunk, diffed = [], [], False, ""
    for line in lines:
        role, path = Role.PLAIN, ""
        if line.startswith("diff --git"):
            role, diffed, in_hunk = Role.DIFF_HEADER, line[:400].split()[-1], False
        elif line.startswith("@@"):
            role, in_hunk = Role.HUNK_HEADER, True
        elif in_hunk and line[0] in _ROLE_OF_SIGN:
            role = _ROLE_OF_SIGN[line[0]]
        elif diffed and line.startswith(_FILE_HEADERS):
            role = Role.FILE_HEADER
        elif line != "\n":
            in_hunk, diffed = False, ""
            if hit := _HIT_IN_FILE.match(line):
                role, path = Role.BESIDE_HIT if hit[2][0] == "-" else Role.HIT, hit[1]
            elif hit := _HIT.match(line):
                role = Role.BESIDE_HIT if hit[1] == "-" else Role.HIT
        roles.append(role)
        paths.append(path or diffed)
    return roles, paths


def _nesting(parents: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Find how deep each line is nested, and where the lines that it encloses end."""
    depths, ends = [0] * len(parents), list(range(1, len(parents) + 1))
    for line, parent in enumerate(parents):
        depths[line] = depths[parent] + (parent != line)
    for line in reversed(range(len(parents))):
        ends[parents[line]] = max(ends[parents[line]], ends[line])
    return np.array(depths), np.array(ends)
