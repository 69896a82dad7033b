"""Reporting a comparison of pruners: tables that read well in a terminal and in the docs, and their run in MLflow."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from raypruner.support.console import say
from raypruner.support.credentials import hide_credentials
from raypruner.support.extras import advice, is_installed
from raypruner.tracking.prune_settings import PruneSettings
from raypruner.tracking.runs import DESCRIPTION_TAG, RunRecord, TrackedRun, flat_parameters

_LONGEST_NAME = 40


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if _is_percentage(name) else f"{value:.3f}"


def with_interval(name: str, mean: float, low: float, high: float) -> str:
    """The ends have a digit less than the mean. They are rounded outwards, so the mean stays between them."""
    first, last = math.floor(round(100 * low, 6)), math.ceil(round(100 * high, 6))
    ends = f"{first}–{last}" if _is_percentage(name) else f"{first / 100:.2f}–{last / 100:.2f}"
    return f"{figure(name, mean)} ({ends})"


def _is_percentage(name: str) -> bool:
    return "cut" in name or name in ("use_recall", "recall_delivered")


def publish(
    command: str,
    settings: PruneSettings,
    paths: Sequence[str],
    rows: Mapping[str, Mapping[str, float]],
    text: str,
    write_more: Callable[[Path], None] | None = None,
    mode: str = "",
    options: Mapping[str, object] | None = None,
) -> None:
    """`rows` holds each pruner's figures, and `text` is the report as printed.

    The run is named after its pruners, target, `mode` and data. `options` are the choices that are not settings.
    """
    if not is_installed("mlflow"):
        say(f"not logged to MLflow: {advice('mlflow')}")
        return
    text, rows = hide_credentials(text), {hide_credentials(name): row for name, row in rows.items()}
    pruners, data = ", ".join(rows), hide_credentials(" ".join(paths))[:500]
    target = [f"{name} {value}" for name, value in vars(settings.target()).items() if value is not None]
    parts = [f"{command} {', '.join(map(_short, rows))}", *target, mode, _short(data)]
    given = {"pruners": pruners, "data": data, **(options or {})}
    record = RunRecord(
        name=settings.mlflow.run_name or " · ".join(filter(None, parts)),
        parameters=flat_parameters(settings.model_dump(exclude={"mlflow", "head"}) | given),
        metrics={
            f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[-100:]}/{measure}": value
            for name, row in rows.items()
            for measure, value in row.items()
        }
        | dict(next(iter(rows.values()))),  # under plain names, they fill the same columns as a training run's
        tags={DESCRIPTION_TAG: text},
    )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"{command}.md").write_text(text + "\n", encoding="utf-8")
        Path(scratch, f"{command}.json").write_text(json.dumps(rows, indent=1))
        if write_more:
            write_more(Path(scratch))
        TrackedRun(settings.mlflow, record).finish(Path(scratch))


def _short(name: str) -> str:
    """A path's end is what tells it from its neighbours."""
    return name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"
