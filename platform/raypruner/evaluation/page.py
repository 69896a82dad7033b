"""An HTML page of outputs with their lines coloured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from raypruner.logs.step import Call, Step
from raypruner.logs.task import task_statement
from raypruner.support.credentials import hide_credentials, hide_setting
from raypruner.text.lines import split_lines


@dataclass(frozen=True)
class Shown:
    step: Step
    kept: Sequence[bool]
    needed: Sequence[bool] | None = None
    """The labels, if `kept` is a prediction."""
    note: str = ""

    def texts(self) -> dict[str, str]:
        """Return what stands above the lines. Credentials are hidden before the page shortens a text."""
        step, reply = self.step, self.step.reply
        texts = {
            "call": f"{step.call.name}: {_arguments(step.call)}",
            "Note": self.note,
            "Task": task_statement(step),
            "Thought": step.thought,
            "Next": "\n".join([reply.content, *map(_arguments, reply.calls)]).strip() if reply else "",
        }
        return {name: hide_credentials(text) for name, text in texts.items() if text}

    def lines(self) -> list[tuple[str, str]]:
        needed = self.kept if self.needed is None else self.needed
        return [
            ("kept" if kept else "missed" if is_needed else "dropped", line.rstrip("\r\n"))
            for line, kept, is_needed in zip(
                split_lines(hide_credentials(self.step.output)), self.kept, needed, strict=True
            )
        ]


def _arguments(call: Call) -> str:
    """An argument's name may be all that shows its value to be a secret."""
    return " ".join(hide_setting(name, str(value)) for name, value in call.arguments.items())


def spread(count: int, most: int = 40) -> list[int]:
    """Choose evenly spaced outputs to show, so that none is chosen for how it looks."""
    shown = min(count, most)
    return [place * count // shown for place in range(shown)]


def outputs_page(title: str, summary: str, shown: Iterable[Shown]) -> str:
    """Render the page, with credentials hidden."""
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        title=hide_credentials(title), summary=summary, outputs=list(shown)
    )
    return page.encode(errors="replace").decode()  # a lone surrogate cannot be written to a file
