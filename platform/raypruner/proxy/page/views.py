"""The page's three views: all savings, one run, and one output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import jinja2

from raypruner.proxy.ledger import Ledger
from raypruner.proxy.reasons import OUTCOMES
from raypruner.proxy.savings_log import Amounts, EditRecord, caveats, dollars, read_days, read_runs, sum_of
from raypruner.proxy.store import Store
from raypruner.text.lines import split_lines, split_number, visible

_CHART_DAYS = 30
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_TEMPLATES.globals.update(
    caveats=caveats,
    dollars=dollars,
    number="{:,.0f}".format,
    percent="{:.1%}".format,
    moment=lambda time: datetime.fromtimestamp(time).strftime("%b %d, %H:%M"),
    outcome=lambda name: OUTCOMES.get(name, name),
    tone=lambda amount: "good" if amount > 0 else "bad" if amount < 0 else "",
)


class NotFound(Exception):
    pass


@dataclass(frozen=True)
class Line:
    kind: str
    """It is `kept`, `dropped` or `marker`."""
    text: str
    number: int | None = None
    reason: str = ""


def render_page(store: Store, query: Mapping[str, str]) -> str:
    if "run" not in query:
        return _render("overview", _overview(store))
    if not (runs := read_runs(store, query["run"])):
        raise NotFound("There is no such run, or it has expired.")
    if "output" not in query:
        return _render("run", {"run": runs[0]})
    if not (output := runs[0].outputs.get(query["output"])):
        raise NotFound("This run has no such output.")
    originals = Ledger(store).originals(output.caller, output.key, 1)
    lines = list(_lines(originals[0], output.edits)) if originals else None
    return _render("output", {"run": runs[0], "output": output, "lines": lines})


def _render(view: str, values: Mapping[str, Any]) -> str:
    return _TEMPLATES.get_template(f"{view}.html").render(values)


def _overview(store: Store) -> dict[str, Any]:
    days = read_days(store.totals())
    recent = (str(date.today() - timedelta(days=back)) for back in reversed(range(_CHART_DAYS)))
    chart = [(day, days.get(day, Amounts()).cost_saved) for day in recent]
    return {
        "days": days,
        "total": sum_of(days.values()),
        "chart": chart,
        "tallest": max(abs(amount) for _, amount in chart),
        "runs": read_runs(store),
        "max_days": store.settings.max_days,
    }


def _lines(stored: Mapping[str, Any], edits: Sequence[EditRecord]) -> Iterator[Line]:
    """Yield the original's lines, with each marker before the lines that it replaced."""
    original, done, place = stored["text"], 0, 0
    numbers = stored.get("numbers") or range(1, original.count("\n") + 2)  # as the markers count them
    for edit in [*edits, EditRecord(len(original), len(original), "", False)]:
        for kind, start, stop in (("kept", done, edit.start), ("dropped", edit.start, edit.stop)):
            if kind == "dropped" and edit.text.strip():
                reason = "they repeat text that is still in the prompt" if edit.is_repeat else "scored as not needed"
                yield Line("marker", edit.text.strip(), reason=reason if stop > start else "")
            for line in split_lines(original[start:stop]):
                number = numbers[min(place, len(numbers) - 1)]
                is_printed = "numbers" in stored and split_number(line)[0] == number
                yield Line(kind, visible(line).rstrip("\r\n"), None if is_printed else number)
                place += line.endswith("\n")
        done = edit.stop
