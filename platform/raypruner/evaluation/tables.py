"""Reporting a comparison of pruners: tables that read well in a terminal and in the docs, and their run in MLflow."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from raypruner.support.console import say
from raypruner.support.credentials import hide_credentials
from raypruner.support.extras import advice, is_installed
from raypruner.tracking.prune_settings import PruneSettings
from raypruner.tracking.runs import DESCRIPTION_TAG, RunRecord, TrackedRun, flat_parameters


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def figure(name: str, value: float | None) -> str:
    """Format cuts as percentages, and other shares to three places."""
    if value is None:
        return "-"
    return f"{value:.1%}" if "cut" in name else f"{value:.3f}"


def with_interval(name: str, mean: float, low: float, high: float) -> str:
    ends = f"{100 * low:.0f}–{100 * high:.0f}" if "cut" in name else f"{low:.2f}–{high:.2f}"
    return f"{figure(name, mean)} ({ends})"


def publish(
    command: str,
    settings: PruneSettings,
    paths: Sequence[str],
    rows: Mapping[str, Mapping[str, float]],
    text: str,
    write_more: Callable[[Path], None] | None = None,
) -> None:
    """`rows` holds each pruner's figures, and `text` is the report as printed."""
    if not is_installed("mlflow"):
        say(f"not logged to MLflow: {advice('mlflow')}")
        return
    text, rows = hide_credentials(text), {hide_credentials(name): row for name, row in rows.items()}
    record = RunRecord(
        name=settings.mlflow.run_name or command,
        parameters=flat_parameters(
            settings.model_dump(exclude={"mlflow"}) | {"data": hide_credentials(" ".join(paths))[:500]}
        ),
        metrics={
            f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[-100:]}/{measure}": value
            for name, row in rows.items()
            for measure, value in row.items()
        },
        tags={DESCRIPTION_TAG: text},
    )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"{command}.md").write_text(text + "\n", encoding="utf-8")
        Path(scratch, f"{command}.json").write_text(json.dumps(rows, indent=1))
        if write_more:
            write_more(Path(scratch))
        TrackedRun(settings.mlflow, record).finish(Path(scratch))
