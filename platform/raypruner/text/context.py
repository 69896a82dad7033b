"""Some lines mean nothing alone. Each function here maps such a line to the lines that it needs beside it.

A needed line may need others in turn: a value needs its key, and the key needs the one above it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from raypruner.text.lines import plain
from raypruner.text.tables import tables_in

Needs = dict[int, list[int]]

_HUNK = re.compile(r"@@+ -\d")
_FILE_HEADER = (
    "diff -", "index ", "Index: ", "===", "old mode ", "new mode ", "new file mode ", "deleted file mode ",
    "similarity index ", "rename from ", "rename to ", "copy from ", "copy to ",
)  # fmt: skip
_VIEWER_NUMBER = re.compile(r"^ *+\d{1,7}(?:[\t→]|[:-](?!\d) ?|$)")
_KEY = r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[\w./$@-](?:[^\s:=(]|:(?=\w))*+(?: [\w-]++){0,3}+)"""
_COMMENT = r"(?: ++(?:#|//).*)?$"
_OPENS = re.compile(
    rf"(?:(?:{_KEY} ?[:=] ?|[\]}}], ?)?[\[{{]++|{_KEY}:(?: [&!]\S++)?(?: [|>][-+\d]*+)?|-){_COMMENT}|- {_KEY}:(?: |$)"
)
_OWN_ID = r"(?P<own>(?i:_?id|uuid|name|key|kind|title|number|slug|path|file|filename|sku|type))"
_OTHER_ID = r"\w+(?:_id|Id|ID|_name|Name)"
_IDENTIFIER = re.compile(rf"""["']?(?:{_OWN_ID}|{_OTHER_ID})["']? *+[:=|] ?[^\s\[{{]""")
# TOML and INI files have sections, and psql and mysql print a line above each record.
_SECTION = re.compile(rf"\[\[?[\w.\"' :/@-]++\]\]?{_COMMENT}|-\[ RECORD \d|\*++ \d++\. row")
_MOST_IDENTIFIERS = 3


def diff_context(lines: Sequence[str]) -> Needs:
    """A line of a unified diff needs its file header and its hunk header."""
    texts = [plain(line) for line in lines]
    needs: Needs = {}
    file_header = range(0)
    hunk: int | None = None
    for index, text in enumerate(texts):
        if _HUNK.match(text):
            hunk, file_header = index, _file_header_above(texts, index) or file_header
            needs[index] = list(file_header)
        elif _starts_hunks(texts, index + 2) or (text and text[0] not in " +-\\"):
            hunk = None
        elif hunk is not None:
            needs[index] = [hunk]
    return needs


def _starts_hunks(texts: Sequence[str], hunk: int) -> bool:
    is_hunk = 2 <= hunk < len(texts) and bool(_HUNK.match(texts[hunk]))
    return is_hunk and texts[hunk - 2].startswith("--- ") and texts[hunk - 1].startswith("+++ ")


def _file_header_above(texts: Sequence[str], hunk: int) -> range:
    """Find the `---` and `+++` pair right above a hunk header, with git's lines above them."""
    if not _starts_hunks(texts, hunk):
        return range(0)
    start = hunk - 2
    while start and not texts[start].startswith("diff -") and texts[start - 1].startswith(_FILE_HEADER):
        start -= 1
    return range(start, hunk)


def data_context(lines: Sequence[str]) -> Needs:
    """A line of JSON, YAML or TOML needs the keys above it and its record's id. A table's row needs the header."""
    numbered = [plain(line) for line in lines]
    texts = [_VIEWER_NUMBER.sub("", text) for text in numbered]
    needs = _key_context(texts)
    # What looks like a viewer's numbers may be a table's first column.
    for table in (*tables_in(texts), *(tables_in(numbered) if numbered != texts else ())):
        for row in table.rows:
            needs[row] = [*needs.get(row, ()), *table.header]
    return needs


def _key_context(texts: Sequence[str]) -> Needs:
    parents: dict[int, int] = {}
    identifiers: Needs = defaultdict(list)
    above: list[tuple[float, int, bool]] = []
    # A record at the top level is a TOML section or a YAML document. One with no line of its own is below 0.
    top = -1
    for index, text in enumerate(texts):
        content = text.lstrip()
        if text == "---" or _SECTION.match(text):
            top, above = -index - 2 if text == "---" else index, []
        elif content.strip("]}), ") and not content.startswith(("#", "//")):
            # YAML lets a list's items stand at the indentation of its key.
            depth = len(text) - len(content) + 0.5 * (content == "-" or content.startswith("- "))
            while above and above[-1][0] >= depth:
                above.pop()
            if not above or above[-1][2]:
                parent = parents[index] = above[-1][1] if above else top
                if found := _IDENTIFIER.match(content):
                    # Kubernetes keeps an object's name one level down.
                    in_metadata = parent >= 0 and texts[parent].lstrip(' "').startswith("metadata")
                    record = identifiers[parents.get(parent, top) if in_metadata else parent]
                    if len(record) < (_MOST_IDENTIFIERS if found["own"] else 1):
                        record.append(index)
            above.append((depth, index, bool(_OPENS.match(content))))
    for line, parent in parents.items():
        # A record of a list that has no id is known by its first field.
        if parent == line - 1 >= 0 and texts[parent].lstrip(" },") == "{":
            identifiers.setdefault(parent, [line])
    return {line: [parent] * (parent >= 0) + identifiers.get(parent, []) for line, parent in parents.items()}
