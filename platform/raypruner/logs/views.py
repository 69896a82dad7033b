"""Which files a call shows, and which line of the file each line of the output is."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

from raypruner.logs.framing import TRUNCATION, body_of, inserted_lines
from raypruner.logs.kinds import kind_of, kinds_of, script_tools, simple_commands, tool_name
from raypruner.logs.programs import operands, output_kind, script_of
from raypruner.logs.step import Call, Step
from raypruner.text.lines import split_lines
from raypruner.text.shell import Command

_PATH_ARGUMENTS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "filename", "paths", "include")
_PATH_IN_SCRIPT = re.compile(r"""['"]([\w./~\\:-]{1,300}\.\w{1,8})['"]""")
_OPEN_FILE = re.compile(r"\[File: (.+) \(\d+ lines total\)\]")
_TAKES_A_PROGRAM = ("sed", "awk", "gawk", "jq", "yq")
_PRINTED_NUMBER = re.compile(r" *L?(\d{1,7})(?:[\t→:|]|\r?$)")
_SED_RANGE = re.compile(r"(\d{1,9})(?:,(\d{1,9}|\$))?p")
_SHOWING = re.compile(r"Status: Showing lines (\d{1,9})-")
_TEXT_OF_ONE_OUTPUT = re.compile(r"text\(\w+\.output\)")
_END = 10**9


def viewed_files(step: Step) -> list[str]:
    """Return the files whose text the call shows, as the call names them."""
    if "file" not in kinds_of(step.call):
        return []
    if commands := simple_commands(step.call):
        files = [file for command in commands if output_kind(command) == "file" for file in _files_of(command)]
    else:
        files = path_arguments(step.call)
    return list(dict.fromkeys(files or _OPEN_FILE.findall(step.output[:400])))


def path_arguments(call: Call) -> list[str]:
    values = (call.arguments.get(name) for name in _PATH_ARGUMENTS)
    paths = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
    return [path for path in paths if isinstance(path, str)]


def _files_of(command: Command) -> list[str]:
    name, words = command.words[0], operands(command)
    if script := script_of(command):
        return _PATH_IN_SCRIPT.findall(script)
    if name == "git":
        return [word.partition(":")[2] for word in words if ":" in word] or words[-1:]
    if name in _TAKES_A_PROGRAM:
        return [word for word in words[1:] if not _SED_RANGE.fullmatch(word)]
    return [word for word in words[name == "str_replace_editor" :] if not re.fullmatch(r"[+\d,:]+", word)]


def file_line_numbers(step: Step) -> list[int | None]:
    """Return each line's number in the one file that the call shows. It is None wherever that is not certain."""
    lines = split_lines(step.output)
    files = viewed_files(step)
    numbers: dict[int, int] = {}
    if kind_of(step) == "file" and len(files) == 1 and not re.search(r"[*?$]|\{|\.(?:ipynb|pdf)$", files[0]):
        numbers = _shell_numbers(step, lines) if simple_commands(step.call) else _tool_numbers(step, lines)
    return [numbers.get(index) for index in range(len(lines))]


def _tool_numbers(step: Step, lines: Sequence[str]) -> dict[int, int]:
    # The `read` of pi and the `read_file` of Gemini CLI print no numbers, but other harnesses' tools of those names do.
    if step.call.name not in ("read", "read_file") or step.output.startswith(("<path>", "<file>", "L")):
        printed = _printed_numbers(lines)
        if printed or step.call.name not in ("read", "read_file"):
            return printed
    arguments = step.call.arguments
    start = arguments.get("offset", arguments.get("start_line", 1))
    if showing := _SHOWING.search(step.output[:400]):
        start = int(showing[1])
    elif tool_name(step.call) == "read_file" and "offset" in arguments:
        return {}  # some count it from 0, and some from 1
    return _counted_numbers(lines, iter(range(max(start, 1), _END))) if isinstance(start, int) else {}


def _shell_numbers(step: Step, lines: Sequence[str]) -> dict[int, int]:
    commands = [command for command in simple_commands(step.call) if command.words[0] not in ("cd", "true")]
    sources = [command for command in commands if not command.piped and output_kind(command)]
    moves = [command.words[0] == "cd" for command in simple_commands(step.call)]
    if any(moves[1:]):
        return {}  # one name may then be two files
    if all(map(_prints_numbers, sources)) and all(_selection(one) for one in commands if one.piped):
        return _printed_numbers(lines)
    script = step.call.argument_text()
    prints_output_alone = script.count("text(") == 1 and _TEXT_OF_ONE_OUTPUT.search(script)
    if script_tools(step.call) and step.output.startswith("Script ") and not prints_output_alone:
        return {}
    spans = _spans(commands)
    body, expected = body_of(lines), sum(map(len, spans))
    if not spans or len(body) > expected or (body and lines[body.start].strip() == script.strip()):
        return {}
    if len(body) < expected:
        # The file ended early, or the harness trimmed blank lines from the start or kept only the end.
        is_verbatim = step.output.startswith(("Chunk ID", "Command: /", "Script ", "<returncode>"))
        in_order = all(first.stop <= second.start for first, second in pairwise(spans))
        if not in_order or not (is_verbatim or spans[0].start == 1) or "[Showing lines " in step.output[-400:]:
            return {}
    return _counted_numbers(lines, chain.from_iterable(spans))


def _prints_numbers(command: Command) -> bool:
    name, *rest = command.words
    options = "".join(word for word in rest if word.startswith("-") or word == "a")
    if name == "nl":
        return options == "-ba"  # without it, blank lines are not counted
    return options == "-n" if name == "cat" else name in ("open", "goto", "str_replace_editor") or "scroll_" in name


def _spans(commands: Sequence[Command]) -> list[range]:
    """Return the ranges of the file that the commands print, in order, or none if they do anything else."""
    spans: list[range] = []
    last: list[range] = []
    for command in commands:
        selection = _selection(command)
        if not selection or (command.piped and len(last) != 1):
            return []
        if command.piped:
            source = spans.pop()
            selection = [source[span.start - 1 : span.stop - 1] for span in selection]
        spans += selection
        last = selection
    return spans


def _selection(command: Command) -> list[range]:
    """Return the lines of its input that a command prints unchanged, or none if that is not all that it does."""
    name, *rest = command.words
    options = " ".join(rest if command.piped else rest[:-1])
    if (name == "cat" and options in ("", "--")) or (name == "git" and options == "show"):
        return [range(1, _END)]
    if name == "head" and (found := re.fullmatch(r"(?:-n ?|-|--lines=)(\d{1,9})|", options)):
        return [range(1, int(found[1] or 10) + 1)]
    if name == "tail" and (found := re.fullmatch(r"(?:-n ?)?\+(\d{1,9})", options)):
        return [range(max(int(found[1]), 1), _END)]
    if name != "sed" or not options.startswith("-n "):
        return []
    parts = [_SED_RANGE.fullmatch(part) for part in re.split(r"[; ]+", options[3:].replace("-e ", "").strip("; "))]
    spans = [range(int(p[1]), _END if p[2] == "$" else int(p[2] or p[1]) + 1) for p in parts if p]
    # sed prints in the file's order, and prints a line twice if two ranges hold it.
    in_order = all(first.stop <= second.start for first, second in pairwise(spans))
    return spans if len(spans) == len(parts) and in_order and all(spans) and spans[0].start else []


def _printed_numbers(lines: Sequence[str]) -> dict[int, int]:
    inserted = inserted_lines(lines)
    found = ((index, _PRINTED_NUMBER.match(line)) for index, line in enumerate(lines) if index not in inserted)
    return {index: int(number[1]) for index, number in found if number and not TRUNCATION.search(lines[index])}


def _counted_numbers(lines: Sequence[str], numbers: Iterator[int]) -> dict[int, int]:
    """Count from the start of the body up to the first place where the harness has cut text out."""
    body = body_of(lines)
    intact = next((count for count, index in enumerate(body) if TRUNCATION.search(lines[index])), len(body))
    return dict(zip(body, islice(numbers, intact), strict=False))
