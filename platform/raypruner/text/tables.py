"""Tables are found in text by their headers: aligned columns, ruled or boxed ones, Markdown, CSV and TSV."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_RULE = re.compile(r"(?=.*[-=─━═]{3})[-=+|:\s─━═┼├┤┌┐┬┡┩╇╞╡╪┏┓┳]++$")
_LABEL = re.compile(r"[%#]?(?:[^\W\d]|\d+K)[\w ()%/.#+-]{0,40}|#")
_CAPITALS = re.compile(r"[A-Z%][A-Z\d%/_()+.-]*+")
_SEPARATORS = [re.compile(one) for one in (r"[|│┃]", r"\t", r"(?<=\S) {2,}+", r',(?! )|(?<="), (?=")', r";(?! )")]
_DELIMITED = re.compile(r"\ufeff?\"?[^\W\d][^,;|\t=:]{0,60}+([,;|\t])[^=:{]*+$")


@dataclass(frozen=True)
class Table:
    header: range
    """The line of column names comes first, and then its rule if it has one."""
    rows: range


def cells_of(text: str) -> list[str]:
    text = text.strip(" |│┃")
    separator = next((one for one in _SEPARATORS if one.search(text)), None)
    return [cell.strip(' "') for cell in separator.split(text)] if separator else [text]


def tables_in(texts: Sequence[str]) -> Iterator[Table]:
    """A table runs from its header to a blank line, or to the next header that cannot be a row."""
    header: range | None = None
    for index, text in enumerate(texts):
        is_ruled = index + 1 < len(texts) and bool(_RULE.match(texts[index + 1]))
        # In a boxed table, a rule may follow every row.
        is_row = header is not None and is_ruled and len(header) == 2 and texts[index + 1][:1] in "+├"
        starts = not is_row and _is_header(texts, index, is_ruled, header is not None)
        if header and (starts or not text):
            yield Table(header, range(header.stop, index))
            header = None
        if starts:
            header = range(index, index + 1 + is_ruled)
    if header:
        yield Table(header, range(header.stop, len(texts)))


def _is_header(texts: Sequence[str], index: int, is_ruled: bool, in_table: bool) -> bool:
    text = texts[index]
    names = cells_of(text)
    if len(names) < 2 or _RULE.match(text):
        return False
    if is_ruled:
        return True
    below = texts[index + 1 : index + 3]
    if not in_table and len(below) == 2 and (first := _DELIMITED.match(text)) and text[-1] != first[1]:
        # Names may be anything in a file of delimited values. Quoted text adds delimiters to a row.
        count = text.count(first[1])
        if all(row.count(first[1]) >= count for row in below) and not re.search(r'[^"], ', text):
            return True
    if not in_table and len(words := text.split()) > 3 and all(word[0].isupper() or word == "on" for word in words):
        return any(character.isdigit() for row in texts[index + 1 : index + 2] for character in row)
    if not all(_LABEL.fullmatch(name) for name in names if name):
        return False
    if all(map(_CAPITALS.fullmatch, text.split())):
        return True
    has_rows = len(below) == 2 and all(abs(len(cells_of(row)) - len(names)) <= len(names) // 3 for row in below)
    return not in_table and has_rows and (len(names) > 2 or any(map(str.isdigit, below[0])))
