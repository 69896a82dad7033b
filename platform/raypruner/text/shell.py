"""A shell script is split into its simple commands, in one pass and without running anything."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_QUOTED = r"""'[^']*+'?|"(?:[^"\\]++|\\.)*+"?"""
_SUBSTITUTION = r"[$<]\((?P<inner>[^()]*+)\)|`(?P<ticked>[^`]*+)`"
_TOKEN = re.compile(
    rf"""
      (?P<space>[ \t\r]++|\\\n|\#[^\n]*+)
    | (?P<redirect>\d?<<<|\d?<<-?|(?:\d|&)?>[>&|]?|\d?<(?!\())
    | (?P<word>(?:{_QUOTED}|\\.|[$<]\([^()]*+\)|`[^`]*+`|[^\s;&|<>()'"\\])++)
    | (?P<separator>&&|\|\||\|&|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(rf"""{_QUOTED}|\\.|[^'"\\]++""", re.DOTALL)
_SUBSTITUTED = re.compile(rf"\\.|{_SUBSTITUTION}|(?P<nested>\$\()", re.DOTALL)
_NO_FILE = re.compile(r"/dev/(?:null|stdout|stderr)|\$null|nul", re.IGNORECASE)
UNKNOWN = "?"
"""This stands for a program that cannot be told from the script."""


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    piped: bool = False
    """A piped command reads the output of the one before it."""
    captured: bool = False
    """The output of a captured command becomes a word of another, as in `$(pwd)`."""
    writes_file: bool = False
    document: str = ""
    """This is the text of its here-document."""
    settings: list[str] = field(default_factory=list)
    """These set variables before the program's name. They stay among the words until `programs_in` moves them."""


def split_commands(script: str) -> list[Command]:
    commands = [Command()]
    captured: list[Command] = []
    open_documents: list[tuple[Command, str, bool]] = []
    redirect, place = "", 0
    while token := _TOKEN.match(script, place):
        place, command = token.end(), commands[-1]
        if token["redirect"]:
            redirect = token[0]
        elif token["word"]:
            word = _unquote(token[0])
            captured += _substituted(token[0])
            if redirect.endswith(("<<", "<<-")) and not redirect.endswith("<<<"):
                open_documents.append((command, word, word == token[0]))
            elif ">" in redirect:
                joins_streams = redirect.endswith("&") and (word.isdigit() or word == "-")
                command.writes_file |= not (joins_streams or _NO_FILE.fullmatch(word))
            else:
                command.words.append(word)
            redirect = ""
        elif token["separator"]:
            if token[0] == "\n":
                for reader, end, expands in open_documents:
                    reader.document, place = _read_document(script, place, end)
                    if expands and ("$(" in reader.document or "`" in reader.document):
                        captured.append(Command([UNKNOWN], captured=True))
                open_documents.clear()
            if command.words or command.writes_file:
                commands.append(Command())
            commands[-1].piped |= token[0] in ("|", "|&")
    return [command for command in commands + captured if command.words or command.writes_file]


def _read_document(script: str, start: int, end_word: str) -> tuple[str, int]:
    place = start
    while place < len(script):
        stop = script.find("\n", place) + 1 or len(script)
        if script[place:stop].strip() == end_word:
            return script[start:place], stop
        place = stop
    return script[start:], place


def _unquote(word: str) -> str:
    def unquoted(piece: str) -> str:
        if piece[0] == "'":
            return piece[1:].removesuffix("'")
        if piece[0] == '"':
            return re.sub(r'\\(["$`\\])', r"\1", piece[1:].removesuffix('"'))
        # Before a letter or a dot, a backslash is far more often part of a Windows path than an escape.
        return piece[1:] if piece[0] == "\\" and not re.match(r"[\w.]", piece[1:]) else piece

    return "".join(map(unquoted, _PIECE.findall(word)))


def _substituted(word: str) -> Iterator[Command]:
    expanded = "".join(piece for piece in _PIECE.findall(word) if piece[0] != "'")
    for found in _SUBSTITUTED.finditer(expanded):
        if found["nested"]:
            yield Command([UNKNOWN], captured=True)
        for command in split_commands(found["inner"] or found["ticked"] or ""):
            command.captured = True
            yield command
