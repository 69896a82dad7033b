"""What a sweep found: the table, the plots and the page of outputs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from raypruner.evaluation.labelled_lines import LabelledLines, write_plots
from raypruner.evaluation.page import Shown, outputs_page, spread
from raypruner.evaluation.tables import markdown, with_interval
from raypruner.features.shards import read_shard
from raypruner.heads.metrics import TITLES, Measure
from raypruner.heads.saved_head import SavedHead
from raypruner.support.errors import UserError
from raypruner.support.storage import Location
from raypruner.training.corpus import Corpus
from raypruner.training.sweep.space import Trial

_MOST_ROWS_IN_DESCRIPTION = 24
_MOST_PLOTTED = 10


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
        """The rows hold each measure's mean and the ends of its interval, from the winner down."""
        self.best_trial = max(by_variant[next(iter(self.rows))], key=lambda trial: trial.record.metrics[measure])

    def winning_means(self) -> dict[str, float]:
        return {name: mean for name, (mean, _, _) in self.rows[self.best_trial.variant].items()}

    def table(self, most_rows: int | None = None) -> str:
        columns = [name for name in TITLES if any(name in row for row in self.rows.values())]
        rows = [
            [
                variant,
                len(self._scored[variant]),
                *(with_interval(name, *row[name]) if name in row else "-" for name in columns),
            ]
            for variant, row in self.rows.items()
        ]
        return markdown(["Variant", "Seeds", *(TITLES[name] for name in columns)], rows[:most_rows])

    def description(self, serve_command: str) -> str:
        """Write the parent run's overview, which is the first thing that the UI shows."""
        failed = f" {len(self._failed)} trials failed; their runs' `failure` tag says why." if self._failed else ""
        return (
            f"The winner by {TITLES[self._measure].lower()} is `{self.best_trial.variant}`.{failed} **Show more** "
            "opens the table. The **Artifacts** tab has the plots, and `outputs.html` with the winner's kept and "
            "dropped lines.\n\nMeans over seeds, with 95% intervals from a bootstrap over seeds and the "
            f"{self._lines.runs.max() + 1} validation runs:\n\n"
            f"{self.table(_MOST_ROWS_IN_DESCRIPTION)}\n\nServe the winner: `{serve_command}`"
        )

    def write(self, folder: Path, shards: Sequence[Location]) -> None:
        rows = [
            {"variant": variant, "measure": name, "mean": mean, "low": low, "high": high}
            for variant, row in self.rows.items()
            for name, (mean, low, high) in row.items()
        ]
        (folder / "ablation.json").write_text(json.dumps(rows, indent=1))
        (folder / "ablation.md").write_text(self.table() + "\n", encoding="utf-8")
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


def _scored(trial: Trial) -> tuple[np.ndarray, float]:
    return trial.scores()[0], SavedHead.load(trial.folder / "head").config.threshold
