"""Logging a comparison of pruners to MLflow."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from raypruner.tracking.prune_settings import PruneSettings
from raypruner.tracking.record import RunRecord, flat_parameters
from raypruner.tracking.runs import DESCRIPTION_TAG, TrackedRun


def publish(
    command: str,
    settings: PruneSettings,
    paths: Sequence[str],
    rows: Mapping[str, Mapping[str, float]],
    text: str,
    write_more: Callable[[Path], None] | None = None,
) -> None:
    """`rows` holds each pruner's figures, and `text` is the report as printed."""
    record = RunRecord(
        name=settings.mlflow.run_name or command,
        parameters=flat_parameters(settings.model_dump(exclude={"mlflow"}) | {"data": " ".join(paths)[:500]}),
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
