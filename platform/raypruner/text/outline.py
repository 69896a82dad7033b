"""What each line of an output is, and which lines enclose it, in any language that indents."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from raypruner.pruning.guards import error_lines
from raypruner.text.lines import split_lines, visible
from raypruner.text.quotes import split_number

_FORMS = {
    "blank": r"\s*$",
    "punctuation": r"[\W_]+$",
    "wrapper": r"</?[a-z_]+>$|OBSERVATION:$|bash-\$$|\((?:Open file|Current directory): |\[(?:Current work|Python int)"
    r"|Review the changes|Chunk ID: |Wall time: |Output:$|Please try a different|The output of your last command"
    r"|If you're (?:looking|using)|If you really need",
    "heading": r"(?:Observation: )?(?:Here's the |The file \S+ has been|\[File: |Found \d+ matches|File created)",
    "exit_status": r"<returncode>|.{0,40}\b[Ee]xit(?:ed with)? code",
    "comment": r"\s*(?:#(?!include|define|if|endif|\[)|//|/\*|\*(?: |/|$)|<!--)",
    "import": r"\s*(?:import |from \S+ import |package |use |using |#include)",
    "definition": r"\s*(?:(?:export|default|pub|async|public|private|protected|static|final|abstract) +)*"
    r"(?:def|class|fn|func|function|interface|struct|enum|impl|trait|module) "
    r"|\s*(?:public|private|protected) [^=;]*\(",
    "branch": r"\s*(?:\} )?(?:if|elif|else|for|while|try|except|catch|with|switch|match|return|raise|throw|yield)\b",
    "library": r".*(?:site-packages|node_modules|/lib/python\d|__pycache__|\.pyc$)",
    "warning": r".*(?:Warning|warn)",
    "passed": r".*(?: PASSED\b|\.\.\. ok$| ok$)",
    "changed": r"[+-](?![+-])",
    "diff_header": r"diff --git|@@ |\+\+\+ |--- a/",
    "pointed_at": r"> {2,}\S|E {2,}\S",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in _FORMS.items()}
_NAME_DEFINED = re.compile(r"\b(?:def|class|fn|function|interface|struct|enum|trait|module) +(\w+)|(\w+) ?\(")
_TRIPLE_QUOTE = re.compile(r'"""|\'\'\'')


@dataclass(frozen=True)
class Outline:
    lines: list[str]
    """As a terminal shows them."""
    texts: list[str]
    """Without the file and number that a viewer or a search put before them."""
    numbers: np.ndarray
    """0 for a line without one."""
    forms: dict[str, np.ndarray]
    parents: np.ndarray
    """The nearest line above that is indented less, or -1."""
    blocks: np.ndarray
    """The definition that the line is in or is, or -1."""

    @classmethod
    def of(cls, output: str) -> Self:
        raw = split_lines(output)
        numbered = [split_number(line) for line in raw]
        lines, texts = [visible(line) for line in raw], [text for _, text in numbered]
        forms = {name: np.array([bool(form.match(text)) for text in texts], bool) for name, form in _PATTERNS.items()}
        forms["library"] |= np.array(["site-packages" in line for line in lines], bool)
        forms["error"] = np.isin(np.arange(len(raw)), list(error_lines(raw))) & ~forms["exit_status"]
        first = {text: index for index, text in reversed(list(enumerate(texts)))}
        forms["repeated"] = np.array([first[text] < index for index, text in enumerate(texts)], bool)
        forms["docstring"] = _docstrings(texts)
        for name in ("definition", "branch", "import"):
            forms[name] &= ~forms["docstring"]
        is_code = ~(forms["blank"] | forms["comment"] | forms["docstring"] | forms["punctuation"])
        numbers = np.array([number or 0 for number, _ in numbered], np.int64)
        return cls(lines, texts, numbers, forms, *_nesting(texts, is_code, forms["definition"]))

    def name_defined(self, line: int) -> str:
        found = _NAME_DEFINED.search(self.texts[line].replace("func (", "", 1))
        return found[1] or found[2] if found else ""


def _docstrings(texts: list[str]) -> np.ndarray:
    """A view may start inside one: its first quotes then stand alone, under a line that opens nothing."""
    inside, is_open, has_seen = np.zeros(len(texts), bool), False, False
    for index, text in enumerate(texts):
        inside[index] = is_open
        if quotes := len(_TRIPLE_QUOTE.findall(text)):
            above = texts[index - 1].rstrip() if index > 3 else ":"
            if not has_seen and text.strip() in ('"""', "'''") and above[-1:] != ":" and text[0].isspace():
                inside[: index + 1] = True
            else:
                inside[index], is_open = True, is_open != (quotes % 2 == 1)
            has_seen = True
    return inside


def _nesting(texts: list[str], is_code: np.ndarray, is_definition: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents, blocks = [-1] * len(texts), [-1] * len(texts)
    above: list[tuple[int, int]] = []
    for index, text in enumerate(texts):
        depth = len(text) - len(text.lstrip())
        # The line that closes a signature belongs to it.
        opens = is_code[index] and not text.lstrip().startswith(")")
        while opens and above and above[-1][0] >= depth:
            above.pop()
        if above:
            parents[index], blocks[index] = above[-1][1], blocks[above[-1][1]]
        if is_definition[index]:
            blocks[index] = index
        if opens:
            above.append((depth, index))
    return np.array(parents, np.int64), np.array(blocks, np.int64)
