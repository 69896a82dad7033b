"""Reading the labelled steps of a job, and holding some out for validation."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from raypruner.features.shards import ShardWriter
from raypruner.labelling.job import labelled_steps
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.kinds import shows_code
from raypruner.logs.records import StepRecord
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.support.prefetch import FanOut, in_process
from raypruner.text.lines import split_lines
from raypruner.training.settings import SplitSettings

BUNDLED_SAMPLE = str(Path(__file__).parents[1] / "sample" / "steps.jsonl")
# With fewer, holding one repository out would take too much of the data.
_FEWEST_REPOS_TO_SPLIT = 5


@dataclass(frozen=True)
class Labelled:
    """All that the driver remembers of a step."""

    task: str
    repo: str | None
    labels: np.ndarray
    run: str = ""
    line_chars: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """The length of each line, with its ending."""
    shows_code: bool = False
    by_hindsight: bool = False
    source: int = 0
    """The place of its file or folder in `data`."""


@dataclass(frozen=True)
class Corpus:
    steps: list[Labelled]
    held_out: list[bool]
    fingerprint: str
    shards: ShardWriter

    def sizes(self) -> dict[str, int]:
        return {"train_steps": self.held_out.count(False), "val_steps": self.held_out.count(True)}


def read_corpus(
    data: str | Sequence[str],
    val: str | None,
    split: SplitSettings,
    labels: LabelSettings | None = None,
    fan_out: FanOut = in_process,
) -> Corpus:
    """Labelled records are taken as they are. Raw logs are chosen from and labelled as `labels` says."""
    shards, labels = ShardWriter(), labels or LabelSettings()
    parts = [_read(location, labels, shards, fan_out) for location in locations_in(data)]
    steps = [replace(step, source=source) for source, (found, _) in enumerate(parts) for step in found]
    fingerprint = "+".join(digest for _, digest in parts)
    if val is None:
        return Corpus(steps, hold_out(steps, split), fingerprint, shards)
    val_steps, val_fingerprint = _read(val, labels, shards, fan_out)
    if shared := {step.task for step in steps} & {step.task for step in val_steps}:
        say(f"warning: {len(shared)} tasks are in both data and val, so the scores will be too good")
    held_out = [False] * len(steps) + [True] * len(val_steps)
    return Corpus(steps + val_steps, held_out, f"{fingerprint}-{val_fingerprint}", shards)


def locations_in(setting: str | Sequence[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def groups_of(steps: Sequence[Labelled], split: SplitSettings) -> list[str]:
    """Return each step's repository, or else its task. A split never parts a group."""
    repos = {step.repo for step in steps}
    if split.by == "repo" and None in repos:
        raise UserError("split.by: some steps name no repo; use split.by=task")
    by_repo = split.by == "repo" or (split.by == "auto" and None not in repos and len(repos) >= _FEWEST_REPOS_TO_SPLIT)
    return [str(step.repo) if by_repo else step.task for step in steps]


def hold_out(steps: Sequence[Labelled], split: SplitSettings) -> list[bool]:
    """Hold out whole groups, as near to the asked share of steps as they allow."""
    sizes = Counter(groups := groups_of(steps, split))
    if len(sizes) < 2:
        kind = "repo" if split.by == "repo" else "task"
        raise UserError(f"data: all steps are from one {kind}, so none can be held out; set val")
    chosen: set[str] = set()
    missing = split.fraction * len(steps)
    for group in sorted(sizes, key=lambda name: hashlib.sha256(ascii((split.seed, name)).encode()).digest()):
        if sizes[group] < 2 * missing and len(chosen) < len(sizes) - 1:
            chosen.add(group)
            missing -= sizes[group]
    chosen = chosen or {min(sorted(sizes), key=sizes.__getitem__)}
    return [group in chosen for group in groups]


def _read(location: str, settings: LabelSettings, shards: ShardWriter, fan_out: FanOut) -> tuple[list[Labelled], str]:
    """The fingerprint covers what the head learns from, and not the file's format."""
    steps, digest, empty = [], hashlib.sha256(), 0
    for place, record in labelled_steps(location, settings, fan_out):
        if not record.tool_response:
            empty += 1
            continue
        step = record.step(place)
        shards.add(step, record.model_dump(include=set(StepRecord.model_fields), exclude_none=True))
        labels = np.zeros(record.total_lines or 0, bool)
        labels[[number - 1 for number in record.kept_frags]] = True
        opening, line_chars = step.opening_digest(), np.fromiter(map(len, split_lines(step.output)), np.int32)
        run = record.run_id or opening
        # A captured stream lacks the task, and so has no opening.
        task = record.instance_id or opening or run
        steps.append(
            Labelled(task, record.repository(), labels, run, line_chars, shows_code(step), record.is_by_hindsight())
        )
        turns = [(message.role, message.text()) for message in step.history]
        content = [turns, step.thought, step.call.name, step.call.arguments, step.output, record.kept_frags]
        digest.update(json.dumps(content).encode())
    if empty:
        say(f"{location}: left out {empty} steps with an empty output")
    if not steps:
        raise UserError(f"{location}: holds no labelled steps")
    return steps, digest.hexdigest()[:16]
