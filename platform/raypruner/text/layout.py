"""The structure of an output is read from indentation and a few patterns that most languages share."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from raypruner.text.lines import split_lines, split_number

_DEFINITION = re.compile(
    r"\s*(?:(?:public|private|protected|static|final|abstract|async|export|default|pub|synchronized) +)*"
    r"(?:(?:def|class|interface|enum|struct|trait|impl|fn|function|func(?: \([^)]*\))?) +(\w+)"
    # A signature with no keyword, as in Java or C.
    r"|(?<=[a-z] )(?:[\w.<>\[\]?,]+ +){0,4}(\w+)\([^;=]*$"
    r"|(?!(?:return|else|new|throw|await|yield|raise|assert|if|elif|while|with)\b)[\w.<>\[\]*]+ +(\w+)\([^;=]*\{\s*$)"
)
_COMMENT = re.compile(r"\s*(?:#(?!include|define)|//|/\*|\*(?:\s|/|$))")
_TRIPLE_QUOTE = re.compile(r"\"\"\"|'''")
_CLOSES = re.compile(r"\s*[)\]}]")


@dataclass(frozen=True)
class Layout:
    """Each field has one entry per line."""

    lines: list[str]
    texts: list[str]
    """A line's text is the line without the number that a viewer put before it."""
    names: list[str | None]
    """A line that defines a function or type has its name here."""
    numbers: np.ndarray
    indents: np.ndarray
    blank: np.ndarray
    prose: np.ndarray
    """Comments and docstrings are prose."""
    parents: np.ndarray
    """A parent is the nearest line above that is indented less. A line without one is its own."""
    blocks: np.ndarray
    """A block is a definition or the stretch between two. Each line points to the first line of its block."""
    paragraphs: np.ndarray
    """Each line points to the first line after the last blank one."""

    @classmethod
    def of(cls, output: str) -> Self:
        lines = split_lines(output)
        numbers, texts = zip(*map(split_number, lines), strict=True)
        blank = np.array([not text.strip() for text in texts])
        indents = np.array([len(wide := text.expandtabs(4)) - len(wide.lstrip()) for text in texts])
        prose = _docstrings(texts) | np.array([bool(_COMMENT.match(text)) for text in texts])
        names = [match and match[match.lastindex or 0] for match in map(_DEFINITION.match, texts)]
        parents, blocks = _nest(texts, indents, blank, names)
        paragraphs = np.maximum.accumulate(np.where(np.roll(blank, 1) & ~blank, np.arange(len(lines)), 0))
        found = np.array([number or 0 for number in numbers])
        return cls(lines, list(texts), names, found, indents, blank, prose, parents, blocks, paragraphs)

    def links(self) -> np.ndarray:
        """Return [lines, 3]: how many lines up the parent, the block and the paragraph begin."""
        return np.arange(len(self.lines))[:, None] - np.stack([self.parents, self.blocks, self.paragraphs], axis=1)

    def definitions(self) -> np.ndarray:
        """Return the innermost definition that each line is or is in, or -1."""
        found = [-1] * len(self.lines)
        for line, parent in enumerate(self.parents.tolist()):
            found[line] = line if self.names[line] and not self.prose[line] else found[parent]
        return np.array(found)


def _docstrings(texts: tuple[str, ...]) -> np.ndarray:
    inside, opened, before = np.zeros(len(texts), bool), None, ""
    for index, text in enumerate(texts):
        quotes, line = len(_TRIPLE_QUOTE.findall(text)), text.strip()
        inside[index] = opened is not None or (quotes > 0 and bool(_TRIPLE_QUOTE.match(line.lstrip("ru"))))
        if quotes % 2 and opened is not None:
            opened = None
        elif quotes % 2:
            # A view may begin inside a docstring, and then its first quotes close one.
            closes = not inside[:index].any() and line.endswith(('"""', "'''")) and not before.endswith(":")
            if closes and (len(line) == 3 or not inside[index]) and "=" not in line and "(" not in line:
                inside[: index + 1] = True
            else:
                opened = index
        before = line or before
    return inside


def _nest(
    texts: tuple[str, ...], indents: np.ndarray, blank: np.ndarray, names: list[str | None]
) -> tuple[np.ndarray, np.ndarray]:
    parents, blocks = np.arange(len(texts)), np.zeros(len(texts), np.int64)
    above: list[int] = []
    block = 0
    for index, text in enumerate(texts):
        if not blank[index]:
            # A closing bracket belongs to the line that opened it.
            depth = indents[index] + bool(_CLOSES.match(text))
            while above and indents[above[-1]] >= depth:
                above.pop()
            if names[index] or (names[block] and indents[block] >= depth):
                block = index
        parents[index], blocks[index] = above[-1] if above else index, block
        if not blank[index] and depth == indents[index]:
            above.append(index)
    return parents, blocks
