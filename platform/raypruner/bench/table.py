"""The paper's table: each arm's means over the tasks, and its paired differences from no pruning."""

from collections.abc import Mapping, Sequence

import numpy as np

from raypruner.bench.episode import CRASHED, Result
from raypruner.bench.results import NO_PRUNING
from raypruner.bench.scoring import Scores
from raypruner.evaluation.tables import markdown
from raypruner.pruning.prices import Prices

Row = dict[str, float]
# The title and the format of each. Those in _RELATIVE change by a share, the others by an amount.
_COLUMNS = {
    "score": ("Score", ".2f"),
    "prompt_tokens": ("Prompt tokens", ",.0f"),
    "completion_tokens": ("Completion tokens", ",.0f"),
    "cost": ("Cost with caching, $", ".4f"),
    "calls": ("Calls", ".1f"),
    "rereads": ("Re-reads", ".2f"),
}
_RELATIVE = ("prompt_tokens", "completion_tokens", "cost")
_PRUNER_FAULTS = ("error", "deadline", "overloaded", "unavailable", "refused", "store_error", "store_full")
_DRAWS = 2000


def measure(results: Mapping[str, Sequence[Result]], scores: Mapping[str, Scores], prices: Prices) -> dict[str, Row]:
    """Every arm has the same tasks, in the same order."""
    columns = {arm: _columns(found, scores[arm], prices) for arm, found in results.items()}
    rows = {}
    for arm, found in results.items():
        waited = sum(result.model_seconds for result in found)
        rows[arm] = row = {
            "tasks": len(found),
            "crashed": sum(result.status == CRASHED for result in found),
            "unanswered": sum(result.status != CRASHED and not result.answer for result in found),
            "unscored": scores[arm].count(None),
            "pruned_outputs": sum(result.outputs.get("pruned", 0) for result in found),
            "pruner_faults": sum(result.outputs.get(fault, 0) for result in found for fault in _PRUNER_FAULTS),
            "overhead": sum(result.pruning_seconds for result in found) / waited if waited else 0.0,
        }
        for name, values in columns[arm].items():
            if not np.isnan(values).all():
                row[name] = float(np.nanmean(values))
            if arm != NO_PRUNING and (change := paired_change(columns[NO_PRUNING][name], values, name in _RELATIVE)):
                row |= dict(zip((f"{name}_change", f"{name}_change_low", f"{name}_change_high"), change, strict=True))
    return rows


def paired_change(before: np.ndarray, after: np.ndarray, relative: bool) -> tuple[float, float, float] | None:
    """Return the change of the mean, and its 95% interval from a bootstrap over the tasks that both have."""
    known = ~np.isnan(before + after)
    before, after = before[known], after[known]
    if len(before) < 2:
        return None
    counts = np.random.default_rng(0).multinomial(len(before), np.full(len(before), 1 / len(before)), _DRAWS)
    weights = np.vstack([np.ones(len(before)), counts])
    scale = weights @ (before if relative else np.ones(len(before)))
    if not scale[0]:
        return None
    change, *draws = (weights @ (after - before))[scale > 0] / scale[scale > 0]
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(change), float(low), float(high)


def as_text(rows: Mapping[str, Row]) -> str:
    header = ["Arm", *(title for title, _ in _COLUMNS.values()), "Pruning overhead", "Pruned outputs"]
    cells = [
        [arm, *(_cell(name, row) for name in _COLUMNS), f"{row['overhead']:.1%}", row["pruned_outputs"]]
        + [row[name] for name in ("crashed", "unanswered", "unscored")]
        for arm, row in rows.items()
    ]
    return markdown([*header, "Crashed", "No answer", "Not scored"], cells)


def _columns(results: Sequence[Result], scores: Scores, prices: Prices) -> dict[str, np.ndarray]:
    costs = [prices.of(r.prompt_tokens - r.cached_tokens, r.cached_tokens, 0, r.completion_tokens) for r in results]
    given = {"score": scores, "cost": costs}
    return {name: np.array(given.get(name) or [getattr(r, name) for r in results], float) for name in _COLUMNS}


def _cell(name: str, row: Row) -> str:
    if name not in row:
        return "-"
    mean = format(row[name], form := _COLUMNS[name][1])
    if f"{name}_change" not in row:
        return mean
    form = "+.1%" if name in _RELATIVE else f"+{form}"
    change, low, high = (format(row[f"{name}_change{end}"], form) for end in ("", "_low", "_high"))
    return f"{mean} ({change}; {low} to {high})"
