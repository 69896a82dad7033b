"""How well hindsight labels agree with a corpus's own labels, and the fit of their weights.

python -m benchmarks.hindsight val.jsonl.gz [--runs val-runs.jsonl.gz]
python -m benchmarks.hindsight train.jsonl.gz --fit     # cross-validates, then rewrites the weights
"""

import argparse
import json
import zlib

import numpy as np
from sklearn.linear_model import LogisticRegression

from raypruner.heads.metrics import line_metrics
from raypruner.labelling.hindsight import WEIGHTS, hindsight_labels, signals
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.quotes import edited_lines, quoted_lines
from raypruner.logs.reading import read_runs
from raypruner.logs.source import SourceReader, find_sources
from raypruner.text.layout import Layout

FOLDS = 5


def read(path):
    return [entry for source in find_sources([path]) for entry in SourceReader(source).entries() if entry.step.reply]


def mask(entry, lines):
    return np.isin(np.arange(entry.row["total_lines"]), list(lines))


def truth(entries):
    return np.concatenate([mask(entry, [number - 1 for number in entry.row["kept_frags"]]) for entry in entries])


def fit(entries):
    found = [signals(entry.step, entry.step.reply, Layout.of(entry.step.output)) for entry in entries]
    table = np.concatenate([np.stack(list(columns.values()), 1) for columns in found])
    model = LogisticRegression(C=0.3, solver="newton-cholesky", fit_intercept=False).fit(table, truth(entries))
    return {name: round(float(weight), 2) for name, weight in zip(found[0], model.coef_[0], strict=True)}


def show(name, entries, kept):
    kept = np.concatenate(kept)
    scores = line_metrics(kept.astype(float), truth(entries), 0.5)
    figures = ", ".join(f"{key} {scores[key]:.3f}" for key in ("precision", "recall", "f1"))
    print(f"{name}: {figures}, lines kept {kept.mean():.1%}")


def cross_validate(entries):
    """No repository is on both sides of a fold."""
    folds = [zlib.crc32(str(entry.run.repo).encode()) % FOLDS for entry in entries]
    weights = [fit([entry for entry, n in zip(entries, folds, strict=True) if n != fold]) for fold in range(FOLDS)]
    kept = [hindsight_labels(e.step, [e.step.reply], weights[fold]) for e, fold in zip(entries, folds, strict=True)]
    show("cross-validated, next message", entries, kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--runs", help="the whole runs behind the corpus")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    entries = read(arguments.corpus)
    if arguments.fit:
        cross_validate(entries)
        WEIGHTS.write_text(json.dumps(fit(entries), indent=1) + "\n")
    steps = [entry.step for entry in entries]
    used = [quoted_lines(step.output, step.reply) | edited_lines(step, step.reply) for step in steps]
    show("keep everything", entries, [~mask(entry, []) for entry in entries])
    show("quotes and edits alone, next message", entries, list(map(mask, entries, used)))
    show("hindsight, next message", entries, [hindsight_labels(step, [step.reply]) for step in steps])
    if arguments.runs:
        runs, most = {run.id: run for run in read_runs([arguments.runs])}, LabelSettings().turns
        later = [runs[entry.run.id].messages[entry.row["step_idx"] :] for entry in entries]
        turns = [[message for message in messages if message.role == "assistant"][:most] for messages in later]
        show(f"hindsight, next {most} messages", entries, list(map(hindsight_labels, steps, turns)))


if __name__ == "__main__":
    main()
