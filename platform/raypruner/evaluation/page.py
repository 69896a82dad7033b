"""HTML pages that need no script or network, and the outputs on them with their lines coloured."""

import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Literal

import jinja2

from raypruner.logs.source import Source, SourceReader
from raypruner.logs.step import Call, Step
from raypruner.logs.task import latest_request
from raypruner.support.credentials import hide_credentials, hide_setting
from raypruner.support.errors import UserError, summary
from raypruner.support.storage import Location, locate, write_private
from raypruner.text.lines import plain, split_lines

# The savings page lends its `base.html`, so that all pages look alike.
_FOLDERS = (Path(__file__).with_name("templates"), Path(__file__).parents[1] / "proxy" / "page")
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDERS), autoescape=True, trim_blocks=True)
# Controls are invisible, and those for writing from right to left would reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_LINES = 2000


@dataclass(frozen=True)
class Line:
    state: Literal["kept", "dropped", "missed", "marker"]
    text: str
    number: int | None = None
    reason: str = ""
    beside: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Shown:
    step: Step
    kept: Sequence[bool]
    needed: Sequence[bool] | None = None
    """The labels or the used lines, if `kept` is a pruner's choice."""
    note: str = ""
    reasons: Sequence[str] = ()
    """Why each line was kept."""
    markers: Mapping[int, str] = field(default_factory=dict)
    """The model got these texts in place of the lines that start at these indices."""
    beside: Sequence[Sequence[bool]] = ()
    """The lines that each of the compared pruners kept."""

    def has_misses(self) -> bool:
        return any(needed and not kept for kept, needed in zip(self.kept, self.needed or (), strict=False))

    def texts(self) -> dict[str, str]:
        """Return what stands above the lines. Credentials are hidden before the page shortens a text."""
        step, reply = self.step, self.step.reply
        texts = {
            "call": f"{step.call.name}: {_arguments(step.call)}",
            "Note": self.note,
            "Request": latest_request(step),
            "Thought": step.thought,
            "Next": "\n".join([reply.content, *map(_arguments, reply.calls)]).strip() if reply else "",
        }
        return {name: "\n".join(_readable_lines(text)) for name, text in texts.items() if text}

    def stretches(self) -> list[list[Line]]:
        """Group neighbouring lines that fared alike, so that the page can fold the long groups."""
        return [list(lines) for _, lines in groupby(self._lines(), lambda line: (line.state, line.reason))]

    def _lines(self) -> Iterator[Line]:
        texts = _readable_lines(self.step.output)
        for index, text in enumerate(texts[:_MOST_LINES]):
            if index in self.markers:
                yield Line("marker", " ".join(_readable_lines(self.markers[index])))
            is_needed = self.needed is not None and self.needed[index]
            yield Line(
                "kept" if self.kept[index] else "missed" if is_needed else "dropped",
                text,
                index + 1,
                self.reasons[index] if self.reasons else "",
                tuple(kept[index] for kept in self.beside),
            )
        if len(texts) > _MOST_LINES:
            yield Line("marker", f"This page leaves out the other {len(texts) - _MOST_LINES:,} lines.")


def _readable_lines(text: str) -> list[str]:
    """Return the lines as a terminal shows them, without colours and credentials."""
    return [_CONTROL.sub("\ufffd", plain(line)) for line in split_lines(hide_credentials(text))]


def _arguments(call: Call) -> str:
    """An argument's name may be all that shows its value to be a secret."""
    return " ".join(hide_setting(name, str(value)) for name, value in call.arguments.items())


class Sample:
    """Every output that is offered has the same chance to be shown, so none is chosen for how it looks."""

    def __init__(self, size: int, seed: int = 0) -> None:
        self._size, self._chance, self.offered = size, random.Random(seed), 0
        self.chosen: list[Shown] = []

    def offer(self, shown: Shown) -> None:
        self.offered += 1
        if len(self.chosen) < self._size:
            self.chosen.append(shown)
        elif (slot := self._chance.randrange(self.offered)) < self._size:
            self.chosen[slot] = shown


class Examples:
    """A pruner's examples: some of all the outputs that it pruned, and some of those where it erred."""

    def __init__(self, needed: str) -> None:
        """`needed` ends the words "a line that"."""
        self.needed, self.pruned, self.with_misses = needed, Sample(8), Sample(4, seed=1)

    def offer(self, shown: Shown) -> None:
        if not all(shown.kept):
            self.pruned.offer(shown)
        if shown.has_misses():
            self.with_misses.offer(shown)


def spread(count: int, most: int = 40) -> list[int]:
    """Choose evenly spaced outputs to show, so that none is chosen for how it looks."""
    shown = min(count, most)
    return [place * count // shown for place in range(shown)]


def render(template: str, **values: object) -> str:
    page = _TEMPLATES.get_template(template).render(values, hidden=hide_credentials)
    return page.encode(errors="replace").decode()  # a lone surrogate cannot be written to a file


def outputs_page(title: str, summary: str, shown: Iterable[Shown]) -> str:
    return render("outputs.html", title=title, summary=summary, outputs=list(shown))


def page_location(name: str) -> Location:
    """Check `--page` before any work. The suffix keeps a page from replacing labels or logs."""
    page = locate(name)
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UserError(f"--page: {name} must be a file of its own whose name ends in .html")
    if page.is_file() and any(SourceReader(Source(name, (page,)))):
        raise UserError(f"--page: {name} is a log, and would be overwritten")
    return page


def write_page(page: Location, html: str) -> str:
    """Write a private page, and return its address."""
    try:
        write_private(page, html.encode())
    except OSError as error:
        raise UserError(f"--page: cannot write {page}: {summary(error)}") from None
    return page.absolute().as_uri() if isinstance(page, Path) else str(page)
