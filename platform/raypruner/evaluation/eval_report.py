"""The figures, tables and files of an evaluation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from raypruner.evaluation.comparison import Comparison, Tally
from raypruner.evaluation.evaluate import EvalSettings, Evaluation, Scorecard
from raypruner.evaluation.findings import Findings, Table, timing_name
from raypruner.evaluation.labelled_lines import LENGTHS, LabelledLines, write_plots
from raypruner.evaluation.replay import summarise
from raypruner.evaluation.tables import figure, publish, with_interval
from raypruner.heads.metrics import TITLES
from raypruner.logs.kinds import KINDS
from raypruner.support.console import counted, say
from raypruner.support.storage import Location

Row = dict[str, float]
_ALONE = {
    "cut_delivered": "Cut, with markers",
    "recall_delivered": "Recall",
    "judge": "Judge",
    "seconds_per_output": "Seconds an output",
}
_IN_RUNS = {"cut_in_runs": "Tool output cut", "use_recall": "Use recall"}
_BY_HINDSIGHT = "Labels by hindsight lack some needed lines, so they flatter the recall."
_CURVE_RECALLS = np.linspace(0.5, 1, 101)


class EvalReport:
    def __init__(self, found: Evaluation) -> None:
        self._found, self._cards = found, {card.contender.name: card for card in found.cards}
        self.rows = {name: _delivered(card, found) for name, card in self._cards.items()}
        self.groups: dict[str, dict[str, dict[str, Row]]] = {}
        """The rows are grouped by `length` or `kind`, then by the group, then by pruner."""
        self._lines = LabelledLines.join(found.labels, found.line_chars, found.runs) if found.labels else None
        if lines := self._lines:
            self._scored = {
                name: [(np.concatenate(card.scores), lines.weights(np.array(card.thresholds)))]
                for name, card in self._cards.items()
            }
            for name, scored in self._scored.items():
                for measure, (mean, low, high) in lines.intervals(scored).items():
                    self.rows[name] |= {measure: mean, f"{measure}_low": low, f"{measure}_high": high}
            for by, order, of_outputs in (("length", LENGTHS, lines.lengths()), ("kind", KINDS, np.array(found.kinds))):
                self.groups[by] = {
                    group: self._within(lines, of_outputs == group) for group in order if group in of_outputs
                }

    def _within(self, lines: LabelledLines, chosen: np.ndarray) -> dict[str, Row]:
        return {
            name: {"outputs": int(chosen.sum()), **lines.ranking(scores).measures(threshold, lines.weights(chosen))}
            for name, [(scores, threshold)] in self._scored.items()
        }

    def findings(self, timing: str) -> Findings:
        found, first = self._found, next(iter(self.rows.values()))
        columns = [name for name in _ALONE if any(name in row for row in self.rows.values())]
        columns += ["judge"] * ("judge_failed" in first and "judge" not in columns)
        in_runs = found.whole_runs.comparison("output_chars", "the tool output")
        tables = [
            self._table(f"Each output alone, after the guards: {counted(first['outputs'], 'output')}.", columns),
            self._table(
                f"Whole runs, as the proxy would send them: {counted(in_runs.runs, 'run')} with "
                f"{counted(first['uses'], 'used line')}.",
                list(_IN_RUNS),
            ),
        ]
        if not self._lines:
            note = "No output has labels, so there are no line measures. The label command makes them."
            return Findings("eval", timing, [in_runs], tables, [note], found.whole_runs.examples, list(self.rows))
        names = [name for name in TITLES if name in first]
        labelled = counted(len(found.labels), "labelled output")
        tables.append(self._table(f"Line scores on {labelled}, before the guards, with 95% intervals.", names))
        for by, groups in self.groups.items():
            header = [{"length": "Lines", "kind": "Kind"}[by], "Outputs", "Pruner", *(TITLES[name] for name in names)]
            rows = [
                [group, row["outputs"], name, *(figure(column, row.get(column)) for column in names)]
                for group, of_group in groups.items()
                for name, row in of_group.items()
            ]
            tables.append(Table(f"Line scores by the output's {by}.", header, rows, is_detail=True))
        comparisons = [self._by_labels(self._lines), *([in_runs] if in_runs.needed_lines else [])]
        return Findings(
            "eval", timing, comparisons, tables, [_BY_HINDSIGHT] * found.by_hindsight, found.examples, list(self.rows)
        )

    def _table(self, caption: str, columns: Sequence[str]) -> Table:
        header = ["Pruner", *((TITLES | _ALONE | _IN_RUNS)[name] for name in columns)]
        return Table(
            caption, header, [[name, *(_cell(one, row) for one in columns)] for name, row in self.rows.items()]
        )

    def _by_labels(self, lines: LabelledLines) -> Comparison:
        found, tallies, curves = self._found, {}, {}
        for name, card in self._cards.items():
            by_run: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(4))
            outputs = zip(found.runs, card.saved_chars, found.line_chars, card.delivered, found.labels, strict=True)
            for run, saved, chars, kept, needed in outputs:
                by_run[run] += saved, chars.sum(), (kept & needed).sum(), needed.sum()
            tallies[name] = [Tally(*sums) for sums in by_run.values()]
            if name != "none" and lines.labels.any():
                recall, cut = lines.ranking(np.concatenate(card.scores)).curve()
                points = np.unique(np.searchsorted(recall, _CURVE_RECALLS))
                curves[name] = list(zip(recall[points].tolist(), cut[points].tolist(), strict=True))
        return Comparison(tallies, "the labelled outputs", "needed lines", curves)

    def show(
        self,
        settings: EvalSettings,
        paths: Sequence[str],
        options: Mapping[str, object],
        as_json: bool,
        page: Location | None,
    ) -> None:
        findings = self.findings(timing_name(settings.timing))
        figures = {"pruners": self.rows, **{f"by_{by}": rows for by, rows in self.groups.items()}}
        findings.show(figures if as_json else None, page)
        for name, card in self._cards.items():
            if failures := card.verdicts.failures:
                say(f"warning: {len(failures)} judgements of {name} failed, the first with: {failures[0]}")
            if failed := card.contender.counts["failed"]:
                say(f"warning: {name} failed on {failed} outputs, which stayed whole")

        def write_files(folder: Path) -> None:
            # Raw logs are one person's, and MLflow may be a team's.
            shared = findings if self._lines else replace(findings, examples=None)
            (folder / "eval.html").write_text(shared.html(), encoding="utf-8")
            if self._lines:
                write_plots(folder, self._lines, self._scored)

        rows = {self._cards[name].contender.pinned or name: row for name, row in self.rows.items()}
        publish("eval", settings, paths, rows, findings.text(), write_files, findings.timing, options)


def _delivered(card: Scorecard, found: Evaluation) -> Row:
    totals, counts, verdicts = card.totals, card.contender.counts, card.verdicts
    in_runs = summarise(found.whole_runs.totals[card.contender.name])
    row: Row = {"outputs": totals["outputs"], "uses": int(in_runs["uses"]), "failed": counts["failed"]}
    row["cut_delivered"] = 1 - totals["delivered_chars"] / totals["chars"]
    row["seconds_per_output"] = card.seconds / totals["outputs"]
    if any(labels.any() for labels in found.labels):
        row["recall_delivered"] = float(np.concatenate(card.delivered)[np.concatenate(found.labels)].mean())
    if in_runs["unpruned_output_chars"]:
        row["cut_in_runs"] = 1 - in_runs["output_chars"] / in_runs["unpruned_output_chars"]
    if in_runs["uses"]:
        row["use_recall"] = in_runs["use_recall"]
    if verdicts.scores or verdicts.failures:
        row |= {"judged": len(verdicts.scores), "judge_failed": len(verdicts.failures)}
    return row | ({"judge": fmean(verdicts.scores)} if verdicts.scores else {})


def _cell(name: str, row: Row) -> str:
    if f"{name}_low" in row:
        return with_interval(name, row[name], row[f"{name}_low"], row[f"{name}_high"])
    if name == "judge":
        score = f"{row[name]:.2f}" if name in row else "-"
        return f"{score} ({row['judged']} judged, {row['judge_failed']} failed)"
    return figure(name, row.get(name))
