"""What a sweep found: the table, the plots and the page of outputs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean

import numpy as np

from raypruner.evaluation.labelled_lines import LabelledLines, Seeds, write_plots
from raypruner.evaluation.page import Shown, outputs_page, spread
from raypruner.evaluation.tables import markdown, with_interval
from raypruner.features.shards import read_shard
from raypruner.heads.metrics import TITLES, Measure
from raypruner.heads.saved_head import SavedHead
from raypruner.support.console import counted
from raypruner.support.errors import UserError
from raypruner.support.storage import Location
from raypruner.tracking.runs import as_code
from raypruner.training.corpus import Corpus
from raypruner.training.sweep.space import Trial

_MOST_ROWS_IN_DESCRIPTION = 24
_MOST_PLOTTED = 10
# More columns would not fit MLflow's overview in a window of 1280 pixels.
_MAIN_MEASURES = ("cut_at_90", "best_f1")
# A bootstrap over fewer runs gives intervals that are far too narrow.
_FEWEST_RUNS = 10


class Report:
    def __init__(self, trials: Sequence[Trial], corpus: Corpus, measure: Measure) -> None:
        self._measure, self._failed = measure, [trial.record.name for trial in trials if not trial.done]
        self._validated = list(compress(range(len(corpus.steps)), corpus.held_out))
        steps = [corpus.steps[index] for index in self._validated]
        self._lines = LabelledLines.join(*zip(*((s.labels, s.line_chars, s.run) for s in steps), strict=True))
        by_variant: dict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            if trial.done:
                by_variant[trial.variant].append(trial)
        self._scored = {name: list(map(_scored, seeds)) for name, seeds in by_variant.items()}
        rows = {name: self._lines.intervals(seeds) for name, seeds in self._scored.items()}
        for name, seeds in by_variant.items():
            if with_reply := [(scores[1], 0.0) for trial in seeds if len(scores := trial.scores()) > 1]:
                found = self._lines.intervals(with_reply)
                rows[name] |= {f"next_{one}": found[one] for one in ("cut_at_90", "best_f1") if one in found}
        if measure not in next(iter(rows.values())):
            raise UserError(f"sweep.measure: {measure} needs validation lines both to keep and to drop")
        self.rows = dict(sorted(rows.items(), key=lambda row: -row[1][measure][0]))
        """The rows hold each measure's mean and the ends of its interval, from the first variant down."""
        self.best_trial = max(by_variant[next(iter(self.rows))], key=lambda trial: trial.record.metrics[measure])
        self.verdict, self.has_winner = judge(self._lines, {name: self._scored[name] for name in self.rows}, measure)

    def winning_means(self) -> dict[str, float]:
        return {name: mean for name, (mean, _, _) in self.rows[self.best_trial.variant].items()}

    def table(self, measures: Iterable[str] = _MAIN_MEASURES, most_rows: int | None = None) -> str:
        known = [name for name in (self._measure, *measures) if any(name in row for row in self.rows.values())]
        columns = list(dict.fromkeys(known))
        rows = [
            [
                as_code(variant),
                len(self._scored[variant]),
                *(with_interval(name, *row[name]) if name in row else "-" for name in columns),
            ]
            for variant, row in self.rows.items()
        ]
        return markdown(["Variant", "Seeds", *(TITLES[name] for name in columns)], rows[:most_rows])

    def description(self, serve_command: str) -> str:
        """Write the parent run's overview, which is the first thing that the UI shows."""
        failed = f" {counted(len(self._failed), 'trial')} failed; the `failure` tag says why." if self._failed else ""
        train = self.best_trial.settings.train
        picked = train.select_by != "last" and train.epochs > 1
        # MLflow draws tables with no space between their cells.
        table = re.sub(r"(?<=[^-| ]) +\|", "&emsp; |", self.table(most_rows=_MOST_ROWS_IN_DESCRIPTION))
        return (
            f"{self.verdict}{failed}\n\n{table}\n\n"
            "The figures are means over seeds, with 95% intervals from a bootstrap over the seeds and "
            f"{counted(int(self._lines.runs.max()) + 1, 'validation run')}. A point is 0.01."
            f"{' The same runs picked the epoch of each trial, which flatters the scores.' * picked} "
            "The **Artifacts** tab has all measures, the plots, and `outputs.html` with the lines that the first "
            f"variant keeps and drops.\n\nServe its best seed with {as_code(serve_command)}"
        )

    def write(self, folder: Path, shards: Sequence[Location]) -> None:
        rows = [
            {"variant": variant, "measure": name, "mean": mean, "low": low, "high": high}
            for variant, row in self.rows.items()
            for name, (mean, low, high) in row.items()
        ]
        (folder / "ablation.json").write_text(json.dumps(rows, indent=1))
        (folder / "ablation.md").write_text(self.table(TITLES) + "\n", encoding="utf-8")
        write_plots(folder, self._lines, {name: self._scored[name] for name in list(self.rows)[:_MOST_PLOTTED]})
        (folder / "outputs.html").write_text(self._page(shards), encoding="utf-8")

    def _page(self, shards: Sequence[Location]) -> str:
        scores, threshold = _scored(self.best_trial)
        kept, needed = map(self._lines.per_output, (scores > threshold, self._lines.labels))
        wanted = {self._validated[place]: place for place in spread(len(kept))}
        shown = [
            Shown(step, kept[wanted[index]].tolist(), needed[wanted[index]].tolist())
            for shard in shards
            for index, step in read_shard(shard).items()
            if index in wanted
        ]
        summary = f"{len(shown)} of {len(kept)} validation outputs, evenly spaced, at threshold {threshold:.3g}."
        return outputs_page(self.best_trial.record.name, f"{summary} The guards would keep more.", shown)


def judge(lines: LabelledLines, ranked: Mapping[str, Seeds], measure: Measure) -> tuple[str, bool]:
    """Return a verdict on the first variant's lead over the second, and whether that lead is beyond noise."""
    if len(ranked) == 1:
        return f"Only {as_code(*ranked)} finished, so nothing is compared.", False
    (first, ours), (second, theirs), *_ = ranked.items()
    means = [fmean(lines.ranking(scores).measures(at)[measure] for scores, at in seeds) for seeds in (ours, theirs)]
    # Both are scored on the same draws of runs, so the luck of those cancels out.
    pairs = zip(lines.draws(ours), lines.draws(theirs), strict=True)
    low, high = np.percentile([100 * (a[measure] - b[measure]) for a, b in pairs if measure in a], [2.5, 97.5])
    lead = (
        f"{as_code(first)} ranks first by {measure}, {100 * (means[0] - means[1]):.1f} points ahead of "
        f"{as_code(second)} (95% interval {low:+.1f} to {high:+.1f})."
    )
    if low <= 0:
        return f"No winner: the margin is within noise. {lead}", False
    if (runs := int(lines.runs.max()) + 1) < _FEWEST_RUNS:
        return f"No winner: with {counted(runs, 'validation run')}, the margin may be noise. {lead}", False
    if min(len(ours), len(theirs)) == 1:
        return f"No winner: with one seed, the margin may be noise; try sweep.seeds=3. {lead}", False
    return f"There is a winner. {lead}", True


def _scored(trial: Trial) -> tuple[np.ndarray, float]:
    return trial.scores()[0], SavedHead.load(trial.folder / "head").config.threshold
