"""Hindsight labels come from what the agent went on to do, and need no LLM.

A line's score is a weighted sum of named signals: evidence of its own use, of its neighbours' and of its
definition's, and what kind of line it is. Errors and lines that were quoted or edited stay whatever
their score, and so does all of an output that is never pruned. `benchmarks/hindsight.py` fits
the weights.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from raypruner.labelling.evidence import evidence, line_forms, output_facts
from raypruner.logs.entries import Entry
from raypruner.logs.harness import OUTPUT_WRAPPER
from raypruner.logs.kinds import KINDS, kind_of
from raypruner.logs.protected import reason_to_protect
from raypruner.logs.quotes import edited_lines, quoted_lines
from raypruner.logs.step import Message, Step
from raypruner.text.layout import Layout

VERSION = 2
WEIGHTS = Path(__file__).with_name("hindsight.json")
THRESHOLD = 0.31
# mini-swe-agent calls `bash`, and its JSON wrapper is gone by the time that an output is labelled.
_AUTONOMOUS_TOOLS = ("bash", "str_replace_editor", "file_editor", "execute_bash", "execute_ipython_cell", "terminal")
_SPREAD = (
    "quoted", "just_written", "said_code", "said_words", "acted_code", "thought_code", "thought_words", "task_code",
    "error", "quoted_later", "later_code", "request_words", "edits_code",
)  # fmt: skip
# These signals mean different things in a file, a diff and a program's output, so each kind has its own weight.
_BY_KIND = ("length", "definition", "prose", "punctuation", "top_level", "repeated", "added", "asked_code", "near_end")


def hindsight_labels(step: Step, turns: Sequence[Message]) -> np.ndarray:
    """Say which lines of a non-empty output to keep. `turns` are the agent's next messages, at least one."""
    layout = Layout.of(step.output)
    if reason_to_protect(step):
        return np.ones(len(layout.lines), bool)
    return labels_from(signals(step, turns, layout), shipped_weights()[style_of(step)], layout, used_lines(step, turns))


def hindsight_chances(step: Step, turns: Sequence[Message]) -> np.ndarray:
    """Give each line's chance of being needed, where `hindsight_labels` decides."""
    layout = Layout.of(step.output)
    if reason_to_protect(step):
        return np.ones(len(layout.lines), np.float32)
    scores = _scores(signals(step, turns, layout), shipped_weights()[style_of(step)])
    chances = (1 / (1 + np.exp(-scores))).astype(np.float32)
    chances[list(used_lines(step, turns))] = 1
    return chances


def later_turns(entry: Entry, most: int) -> list[Message]:
    return list(islice((message for message in entry.later() if message.role == "assistant"), most))


def style_of(step: Step) -> str:
    """Agents that solve one task alone explain each step, and need other weights than those that work with a person."""
    # opencode and pi have a `bash` too, and are known by their `read`.
    has_read = any(call.name == "read" for message in step.history for call in message.calls)
    is_autonomous = OUTPUT_WRAPPER.match(step.output) or (step.call.name in _AUTONOMOUS_TOOLS and not has_read)
    return "autonomous" if is_autonomous else "interactive"


def labels_from(
    found: Mapping[str, np.ndarray], weights: Mapping[str, float], layout: Layout, used: set[int]
) -> np.ndarray:
    scores = _scores(found, weights)
    keep = scores > np.log(THRESHOLD / (1 - THRESHOLD))
    keep |= (found["exit_status"] + found["error"]) > 0
    keep[[scores.argmax(), *used]] = True
    keep[[block for block in layout.definitions()[keep] if block >= 0]] = True
    return keep


def _scores(found: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    return np.sum([weights[name] * signal for name, signal in found.items()], axis=0)


def used_lines(step: Step, turns: Sequence[Message]) -> set[int]:
    """These are the lines that use recall counts."""
    return quoted_lines(step.output, *turns).union(*(edited_lines(step, turn) for turn in turns))


@cache
def shipped_weights() -> dict[str, dict[str, float]]:
    return json.loads(WEIGHTS.read_bytes())


def signals(step: Step, turns: Sequence[Message], layout: Layout) -> dict[str, np.ndarray]:
    count, kind, blocks = len(layout.lines), kind_of(step), layout.definitions()
    own = evidence(step, turns, layout)
    found = {**own, **{name: form.astype(np.float32) for name, form in line_forms(step, layout).items()}}
    found |= {
        "always": np.ones(count),
        "length": np.full(count, np.log(count) / 5),
        "near_start": 1 / (1 + np.arange(count) / 3),
        "near_end": 1 / (1 + np.arange(count)[::-1] / 3),
        "in_definition": blocks >= 0,
        **{f"{name}_output": np.full(count, name == kind) for name in KINDS},
        **{name: np.full(count, fact) for name, fact in output_facts(step, turns).items()},
    }
    for one in ("file", "diff", "search", "run"):
        found |= {f"{name}_in_{one}": found[name] * (kind == one) for name in _BY_KIND}
    for name in _SPREAD:
        found[f"{name}_nearby"] = _mean_nearby(found[name], 3)
        found[f"{name}_in_block"] = _mean_of_block(found[name], blocks)
        found[f"{name}_overall"] = np.full(count, found[name].mean())
    for name in [name for name in own if name.endswith("_defines")]:
        found[f"{name}_block"] = np.where(blocks >= 0, own[name][blocks], 0)
    strong = np.maximum.reduce(
        [own[name] for name in ("quoted", "quoted_later", "number_said", "said_code", "just_written")]
    )
    found["encloses_used"] = _most_inside(strong, layout.parents)
    found["defines_used"] = found["encloses_used"] * found["definition"]
    return found


def _mean_nearby(values: np.ndarray, reach: int) -> np.ndarray:
    window = np.ones(2 * reach + 1) / (2 * reach + 1)
    return np.convolve(values, window)[reach:-reach]


def _mean_of_block(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return (np.bincount(blocks + 1, values) / np.bincount(blocks + 1).clip(min=1))[blocks + 1]


def _most_inside(values: np.ndarray, parents: np.ndarray) -> np.ndarray:
    most = np.zeros(len(values))
    for line in reversed(np.flatnonzero(parents != np.arange(len(values))).tolist()):
        most[parents[line]] = max(most[parents[line]], most[line], values[line])
    return most
