"""What `eval` or `replay` found, as text and as a page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill

from raypruner.evaluation.comparison import Comparison
from raypruner.evaluation.page import Examples, render, write_page
from raypruner.evaluation.plot import axes_of
from raypruner.evaluation.tables import markdown
from raypruner.pruning.policy import Timing
from raypruner.support.console import say
from raypruner.support.storage import Location, make_private, user_folder

ON_ARRIVAL, AFTER_ONE_READING = "on arrival", "after one reading"
_TIMINGS = {
    ON_ARRIVAL: "Each output is pruned before the agent first reads it, which is the default.",
    AFTER_ONE_READING: "The agent reads each output whole once, and the head sees its next message.",
}
# A page explains each of these that it uses.
_TERMS = {
    "Run": "One conversation of an agent, from its first request to its last.",
    "Used lines": "Lines that the agent later quoted or edited, at a time when only tool outputs held them. A line "
    "that the agent only needed to understand leaves no such trace, so it is not counted.",
    "Use recall": "The share of the used lines that the pruned prompt still held when the agent used them. Both eval "
    "and replay measure it in this way.",
    "Needed lines": "Lines that the labels say the agent must see.",
    "Net cost": "The bill at list prices with the provider's prompt cache, including markers and re-reads.",
    "Prompt tokens": "The tokens sent over all requests, cached or not.",
    "Re-reads": "Turns in which a used line was nowhere in the prompt. Each is charged one more request, and the "
    "hidden text of that output from then on.",
    "Runs dearer": "The share of runs that cost more than without pruning.",
    "Tool output cut": "The share of the characters of tool output that a run's last prompt no longer holds.",
    "Cut, with markers": "The share of characters removed from each output alone, less the markers put in.",
    "Cut at 90% recall": "The share of characters dropped at the threshold that keeps 90% of the needed lines.",
    "Recall": "The share of the needed lines that stay.",
    "Precision": "The share of the lines that stay that are needed.",
    "F1": "The harmonic mean of precision and recall. Best F1 is the highest at any threshold.",
    "AUC": "The chance that a needed line scores above another line.",
    "Judge": "A language model's score for the pruned text, from 1 to 10.",
    "Marker": "A short line that stands in for dropped lines, and says which they were.",
    "Guards": "Rules that keep errors, instructions and short outputs, whatever a pruner's scores.",
    "Interval": "The range that holds a figure in 95% of resamplings of the runs. The plot draws it as a bar.",
    "Points": "Percentage points: 30% is 10 points more than 20%.",
    "Truncation": "A baseline that keeps the start and the end of each output, and what the guards keep.",
    "Masking": "A baseline that blanks all but the newest outputs.",
}
_ALWAYS_EXPLAINED = ("Run", "Used lines", "Marker", "Guards", "Interval", "Points")


def timing_name(timing: Timing) -> str:
    """`auto` prunes on arrival unless the head is late, and here it never is."""
    return AFTER_ONE_READING if timing == "next_turn" else ON_ARRIVAL


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    is_detail: bool = False
    """The page folds it."""


@dataclass(frozen=True)
class Findings:
    command: str
    timing: str
    comparisons: Sequence[Comparison]
    tables: Sequence[Table]
    notes: Sequence[str]
    examples: Examples | None
    pruners: Sequence[str]
    """The examples have a column for each of these."""

    def setting(self) -> str:
        return f"Timing: {self.timing}. {_TIMINGS[self.timing]}"

    def verdicts(self) -> list[str]:
        return [" ".join(comparison.verdict()) for comparison in self.comparisons]

    def text(self) -> str:
        tables = (f"{table.caption}\n\n{markdown(table.header, table.rows)}" for table in self.tables)
        prose = (fill(one, 120, break_on_hyphens=False) for one in (*self.notes, *self.verdicts()))
        return "\n\n".join([self.setting(), *tables, *prose])

    def html(self) -> str:
        used = {*_ALWAYS_EXPLAINED, *(title for table in self.tables for title in table.header)}
        used |= {name.capitalize() for one in self.comparisons for name in (one.needed, *one.tallies)}
        terms = {term: meaning for term, meaning in _TERMS.items() if term in used}
        return render("findings.html", found=self, terms=terms, axes_of=axes_of)

    def show(self, figures: Mapping[str, object] | None, page: Location | None) -> None:
        """Print the text, or else `figures` as JSON. Then write the page, by default in the user's own folder."""
        about = {"timing": self.timing, "verdicts": self.verdicts()}
        print(self.text() if figures is None else json.dumps({**figures, **about}), flush=True)
        address = write_page(page or make_private(user_folder()) / f"{self.command}.html", self.html())
        say(f"the page with the plot and examples: {address}")
