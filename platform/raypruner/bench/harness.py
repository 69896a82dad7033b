"""To SWE-bench's official harness and back: `preds.json`, and its report."""

import json
import shlex
from collections.abc import Sequence

from pydantic import BaseModel

from raypruner.bench.arms import Arm
from raypruner.bench.results import Results
from raypruner.bench.scoring import Scores
from raypruner.logs.files import records_in
from raypruner.support.errors import UserError
from raypruner.support.storage import Location, locate, write_bytes


class _Report(BaseModel):
    submitted_ids: set[str]
    resolved_ids: set[str]
    empty_patch_ids: set[str]


def write_predictions(results: Results, arm: Arm) -> str:
    """Returns the command that evaluates them."""
    name, path = _model_name(results, arm), results.folder / "predictions" / arm.folder / "preds.json"
    predictions = {
        task.id: {"instance_id": task.id, "model_name_or_path": name, "model_patch": result.answer}
        for task, result in zip(results.paired_tasks(), results.of(arm), strict=True)
    }
    write_bytes(path, json.dumps(predictions, indent=1).encode())
    options = ["--dataset_name", "princeton-nlp/SWE-bench_Verified", "--predictions_path", str(path)]
    return shlex.join(["python", "-m", "swebench.harness.run_evaluation", *options, "--run_id", "raypruner"])


def keep_reports(results: Results, paths: Sequence[str]) -> None:
    """The harness names a report after its predictions' model, which tells the arm."""
    for path in map(locate, paths):
        arms = {_model_name(results, arm): arm for arm in results.arms}
        if not (arm := arms.get(path.name.partition(".")[0])):
            raise UserError(f"reports: {path} is of no arm here; its name must start with one of {', '.join(arms)}")
        _read(path)
        write_bytes(_report_path(results, arm), path.read_bytes())


def resolved(results: Results, arm: Arm) -> Scores:
    """A patch that the harness has not seen has no score yet."""
    tasks = results.paired_tasks()
    if not (path := _report_path(results, arm)).is_file():
        return [None] * len(tasks)
    report = _read(path)
    seen = report.submitted_ids - report.empty_patch_ids
    return [
        100.0 * (task.id in report.resolved_ids) if task.id in seen or not result.answer else None
        for task, result in zip(tasks, results.of(arm), strict=True)
    ]


def _model_name(results: Results, arm: Arm) -> str:
    return f"{results.folder.name}-{arm.folder}"


def _report_path(results: Results, arm: Arm) -> Location:
    return results.folder / "predictions" / arm.folder / "report.json"


def _read(path: Location) -> _Report:
    for _, report in records_in(path, _Report):
        return report
    raise UserError(f"reports: {path} is empty")
