"""The figures, tables and files of an evaluation."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from raypruner.evaluation import plots
from raypruner.evaluation.evaluate import EvalSettings, Evaluation, Scorecard
from raypruner.evaluation.labelled_lines import LENGTHS, LabelledLines
from raypruner.evaluation.page import Shown, outputs_page
from raypruner.evaluation.publish import publish
from raypruner.evaluation.tables import figure, markdown, with_interval
from raypruner.heads.metrics import TITLES
from raypruner.logs.kinds import KINDS
from raypruner.support.console import say

Row = dict[str, float]
_DELIVERED = {
    "cut_delivered": "Cut, with markers",
    "recall_delivered": "Recall",
    "use_recall": "Use recall",
    "judge": "Judge",
    "seconds_per_output": "Seconds an output",
}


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

    def text(self) -> str:
        first = next(iter(self.rows.values()))
        columns = [name for name in _DELIVERED if any(name in row for row in self.rows.values())]
        columns += ["judge"] * ("judge_failed" in first and "judge" not in columns)
        delivered = [[name, *(_cell(column, row) for column in columns)] for name, row in self.rows.items()]
        parts = [
            f"As delivered, after the guards: {first['outputs']} outputs, {first['uses']} later uses of lines.",
            markdown(["Pruner", *(_DELIVERED[name] for name in columns)], delivered),
        ]
        if not self._lines:
            return "\n\n".join([*parts, "No output has labels, so there are no line measures."])
        names = [name for name in TITLES if name in first]
        titles = [TITLES[name] for name in names]
        by_line = [[name, *(_cell(column, row) for column in names)] for name, row in self.rows.items()]
        parts += [f"Line scores on {len(self._found.labels)} labelled outputs, with 95% intervals over runs."]
        parts += [markdown(["Pruner", *titles], by_line)]
        for by, groups in self.groups.items():
            table = [
                [group, row["outputs"], name, *(figure(column, row.get(column)) for column in names)]
                for group, rows in groups.items()
                for name, row in rows.items()
            ]
            parts += [markdown([{"length": "Lines", "kind": "Kind"}[by], "Outputs", "Pruner", *titles], table)]
        return "\n\n".join(parts)

    def show(self, settings: EvalSettings, paths: Sequence[str], as_json: bool) -> None:
        print(
            json.dumps({"pruners": self.rows, **{f"by_{by}": rows for by, rows in self.groups.items()}})
            if as_json
            else self.text()
        )
        for name, card in self._cards.items():
            if failures := card.verdicts.failures:
                say(f"warning: {len(failures)} judgements of {name} failed, the first with: {failures[0]}")
            if failed := card.contender.counts["failed"]:
                say(f"warning: {name} failed on {failed} outputs, which stayed whole")
        publish("eval", settings, paths, self.rows, self.text(), self._write)

    def _write(self, folder: Path) -> None:
        if not self._lines:
            return
        plots.write(folder, self._lines, self._scored)
        for number, (name, card) in enumerate(self._cards.items(), 1):
            rows = zip(self._found.first_steps, card.delivered, self._found.labels, strict=False)
            shown = (Shown(step, kept.tolist(), needed.tolist()) for step, kept, needed in rows)
            page = outputs_page(name, "The first labelled outputs, as delivered.", shown)
            (folder / f"outputs-{name if name.isidentifier() else number}.html").write_text(page, encoding="utf-8")


def _delivered(card: Scorecard, found: Evaluation) -> Row:
    totals, counts, verdicts = card.totals, card.contender.counts, card.verdicts
    row: Row = {"outputs": totals["outputs"], "uses": totals["uses"], "failed": counts["failed"]}
    row["cut_delivered"] = 1 - totals["delivered_chars"] / totals["chars"]
    row["seconds_per_output"] = card.seconds / totals["outputs"]
    if any(labels.any() for labels in found.labels):
        row["recall_delivered"] = float(np.concatenate(card.delivered)[np.concatenate(found.labels)].mean())
    if totals["uses"]:
        row["use_recall"] = totals["uses_kept"] / totals["uses"]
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
