"""How well hindsight labels agree with a model's labels, and the fit of their weights.

python -m benchmarks.hindsight --corpus val.jsonl.gz --everyday val-runs.jsonl.gz
python -m benchmarks.hindsight --corpus train.jsonl.gz --everyday train-runs.jsonl.gz --fit

`--fit` cross-validates, then rewrites the weights.
"""

import argparse
import gzip
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.guards import labelled_steps
from raypruner.heads.metrics import line_metrics
from raypruner.labelling import hindsight
from raypruner.labelling.settings import LabelSettings
from raypruner.logs.protected import reason_to_protect
from raypruner.logs.step import Step
from raypruner.text.layout import Layout

FOLDS = 4


@dataclass
class Example:
    group: str
    style: str
    fold: int
    layout: Layout
    signals: dict
    used: set
    is_protected: bool
    needed: np.ndarray

    @classmethod
    def of(cls, group, step, label, turns):
        layout = Layout.of(step.output)
        signals = {name: values.astype(np.float16) for name, values in hindsight.signals(step, turns, layout).items()}
        needed = np.isin(np.arange(len(layout.lines)) + 1, label["kept_frags"]) | (label.get("confidence") == "whole")
        # No repository is on both sides of a fold.
        fold = zlib.crc32(str(label.get("repo") or label["instance_id"].rpartition("-")[0]).encode()) % FOLDS
        used = hindsight.used_lines(step, turns)
        return cls(group, hindsight.style_of(step), fold, layout, signals, used, bool(reason_to_protect(step)), needed)

    def labels(self, weights):
        if self.is_protected:
            return np.ones(len(self.needed), bool)
        return hindsight.labels_from(self.signals, weights[self.style], self.layout, self.used)


def read(corpus, everyday):
    """A record of the corpus holds one later message, and a whole run holds as many as labelling reads."""
    for record in map(json.loads, gzip.decompress(Path(corpus).read_bytes()).splitlines() if corpus else ()):
        if (step := Step.from_dict(record)).reply:
            yield Example.of("SWE-bench, next message", step, record, [step.reply])
    most = LabelSettings().turns
    for step, label, later in labelled_steps(everyday) if everyday else ():
        yield Example.of(f"{label['agent']}, next {most} messages", step, label, later[:most])


def fit(examples):
    scored = [example for example in examples if not example.is_protected]
    styles = sorted({example.style for example in scored})
    return {style: fit_style([example for example in scored if example.style == style]) for style in styles}


def fit_style(examples):
    table = np.concatenate([np.stack(list(example.signals.values()), 1) for example in examples], dtype=np.float64)
    needed = np.concatenate([example.needed for example in examples])
    model = LogisticRegression(C=0.1, solver="newton-cholesky", fit_intercept=False, tol=1e-4).fit(table, needed)
    return {name: round(float(weight), 2) for name, weight in zip(examples[0].signals, model.coef_[0], strict=True)}


def show(title, examples, kept):
    for group in sorted({example.group for example in examples}):
        pairs = [(lines, one.needed) for lines, one in zip(kept, examples, strict=True) if one.group == group]
        found, needed = map(np.concatenate, zip(*pairs, strict=True))
        scores = line_metrics(found.astype(float), needed, 0.5)
        figures = ", ".join(f"{key} {scores[key]:.3f}" for key in ("precision", "recall", "f1"))
        print(f"{title}; {group}: {figures}, lines kept {found.mean():.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="labelled steps")
    parser.add_argument("--everyday", help="whole runs with labels")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    examples = list(read(arguments.corpus, arguments.everyday))
    if arguments.fit:
        weights = [fit([one for one in examples if one.fold != fold]) for fold in range(FOLDS)]
        show("cross-validated", examples, [one.labels(weights[one.fold]) for one in examples])
        hindsight.WEIGHTS.write_text(json.dumps(fit(examples), indent=1) + "\n")
    shipped = json.loads(hindsight.WEIGHTS.read_bytes())
    show("quotes and edits", examples, [np.isin(np.arange(len(one.needed)), list(one.used)) for one in examples])
    show("hindsight", examples, [one.labels(shipped) for one in examples])


if __name__ == "__main__":
    main()
