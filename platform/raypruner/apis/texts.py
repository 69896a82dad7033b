"""Where the text of a tool result lies in a request, so that it can be replaced and nothing else."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from raypruner.logs.chat import objects

# mini-swe-agent's default template writes a command's lines into one JSON string.
_ENVELOPE = re.compile(r'\{\n  "returncode": -?\d+,\n  "output')
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'


@dataclass(frozen=True)
class Text:
    holder: dict[str, Any]
    field: str
    member: str | None = None
    """Its name inside mini-swe-agent's JSON."""

    def read(self) -> str:
        found = self._member()
        return json.loads(found[1]) if found else self.holder[self.field]

    def write(self, text: str) -> None:
        if found := self._member():
            text = "".join((found.string[: found.start(1)], htmlsafe_json_dumps(text), found.string[found.end(1) :]))
        self.holder[self.field] = text

    def _member(self) -> re.Match[str] | None:
        return re.search(f'\n  "{self.member}": ({_STRING})', self.holder[self.field]) if self.member else None


def texts_at(items: list[Any], place: tuple[int | str, ...]) -> Iterator[Text]:
    """The result's string, or that of each of its blocks. Images and unknown blocks have none."""
    holder: Any = items
    for key in place[:-1]:
        holder = holder[key]
    field = str(place[-1])
    inner: list[Any] = [(block, name) for block in objects(holder.get(field)) for name in ("text", "stdout", "stderr")]
    for owner, name in [(holder, field), *inner]:
        if isinstance(owner.get(name), str):
            members = (Text(owner, name, member) for member in _enveloped(owner[name]))
            yield from [text for text in members if text._member()] or [Text(owner, name)]


def _enveloped(text: str) -> tuple[str, ...]:
    try:
        return ("output", "output_head", "output_tail") if _ENVELOPE.match(text) and json.loads(text) else ()
    except (ValueError, RecursionError):
        return ()
