"""A harness frames a program's output with a header, a footer and notices of its own."""

import re
from collections.abc import Sequence

_HEADER = re.compile(
    # Codex
    r"(?:Command: (?:[^\n]*\n){1,20}?(?=Chunk ID))?"
    r"(?:(?:Chunk ID:|Wall time:|Process |Exit code:|Original token count:|Total output lines:)[^\n]*\n)+Output:\n"
    r"|Script [^\n]*\nWall time [^\n]*\nOutput:\n\n?"
    r"|(?:Warning: truncated output[^\n]*\n)?Total output lines: \d+\n\n"
    # mini-swe-agent, SWE-agent and OpenHands
    r"|<returncode>-?\d+</returncode>\n<output>\n|OBSERVATION:\r?\n|EXECUTION RESULT of [^\n]*\n"
    # Claude Code
    r"|Exit code \d+\n|<persisted-output>\n[^\n]*\n\nPreview[^\n]*\n"
    # Gemini CLI
    r"|\n?IMPORTANT: The file content has been truncated\.\n(?:[^\n]*\n){1,4}?--- FILE CONTENT[^\n]*\n"
    r"|Command: [^\n]*\nDirectory: [^\n]*\n"
)
_FOOTER = re.compile(
    r"</(?:output|content|file|persisted-output)>|\((?:Open file|Current directory): |bash-\$$|Shell cwd was reset"
    r"|\[(?:Current working directory|Python interpreter|Command finished|The command completed)"
    r"|\[(?:Showing lines|\d+ more lines in file)|(?:Error|Signal|Background PIDs): \(none\)|Exit Code: \d"
    r"|Process Group PGID: "
)
TRUNCATION = re.compile(
    r"…\d+ (?:tokens|chars) truncated…|^\.\.\. ?\[?\d+ (?:characters|lines|bytes) truncated|^\.\.\.output truncated"
    r"|^\[\.\.\. (?:omitted|Observation truncated)|^<elided_chars>|^\d+ characters elided|<response clipped>"
    r"|^\.\.\. \[CONTENT TRUNCATED\]"
)
"""This finds the place where a harness has cut text out."""
_NOTICE = re.compile(
    r"(?:Process|Script) running with |Command running in background |SESSION_ID=|Warning: truncated output"
    r"|Output too large |Full output saved to|\[Showing lines |\[\d+ more lines in file|Status: Showing lines "
    r"|\((?:Showing lines|File has more lines|Output capped|Results are truncated)|\[The command has no new output"
    r"|\(\d+ more lines (?:above|below)\)|<NOTE>"
)
# Harnesses add rules and messages to a result between these marks.
_INSERTS = {
    "<system-reminder>": "</system-reminder>",
    "<EXTRA_INFO>": "</EXTRA_INFO>",
    "--- Newly Discovered Project Context ---": "--- End Project Context ---",
    "Thank you for your work on this issue.": "<diff>",  # SWE-agent's steps to follow before submitting
}


def body_of(lines: Sequence[str]) -> range:
    """Return the lines between the harness's header and its footer."""
    head, place = "".join(line[:2000] for line in lines[:40]), 0
    while header := _HEADER.match(head, place):
        place = header.end()
    start, stop, inserted = head.count("\n", 0, place), len(lines), inserted_lines(lines)
    for index in reversed(range(start, len(lines))):
        if not (index in inserted or _FOOTER.match(lines[index]) or (stop < len(lines) and lines[index].isspace())):
            break
        stop = index
    return range(start, stop)


def inserted_lines(lines: Sequence[str]) -> set[int]:
    """Find the blocks, such as `<system-reminder>`, in which the harness speaks to the model."""
    found: set[int] = set()
    for opening, closing in _INSERTS.items():
        start, depth = 0, 0
        for index, line in enumerate(lines):
            if opening in line and (line.startswith(opening) or (not depth and _is_tag(line, opening, closing))):
                start, depth = start if depth else index, depth + 1
            if depth and closing in line and (start == index or line.rstrip().endswith(closing)):
                depth -= 1
                found.update(() if depth else range(start, index + 1))
        found.update(range(start, len(lines)) if depth else ())
    return found


def _is_tag(line: str, opening: str, closing: str) -> bool:
    """Source code may name the tag. A real one starts or ends its line, or is closed on it."""
    return line.lstrip().startswith(opening) or line.rstrip().endswith(opening) or closing in line


def notice_lines(lines: Sequence[str]) -> set[int]:
    """Find where the harness says that the output is partial, or that the process is still running."""
    return {index for index, line in enumerate(lines) if _NOTICE.match(line) or TRUNCATION.search(line)}
