"""These cues describe each line by itself and by its place in the output."""

import re
from collections import Counter

import numpy as np

from raypruner.heads.cues.frozen import KINDS, error_lines, kind_of
from raypruner.logs.step import Step
from raypruner.text.layout import Layout

_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"\s*(?:import|from \S+ import|package|#include|use) ",
        r"\s*@\w",
        r"\s*(?:return|raise|throw|yield)\b",
        r"\s*\}? ?(?:if|elif|else|for|while|try|except|catch|finally|with|switch|case)\b",
        r"\W+$",
        r"\s*</?\w+>\s*$",
        r"\+(?!\+\+)",
        r"-(?!--|[r-][w-])",
        r"\s*(?:File \"|at [\w.$]+\()",
        r".*(?:site-packages|/lib/python|node_modules|\bat (?:java|jdk|sun|org\.junit))",
        r".*(?i:warn|deprecat)",
        r".*(?i:error|fail|exception)",
        r".*(?i:test)",
        r"\s*[\w.-]*/[\w./-]+\s*$",
    )
]
WIDTH = 25 + len(_PATTERNS) + len(KINDS)
_DIGITS = re.compile(r"\d+")
_RECENT_MESSAGES = 24


def shape_cues(step: Step, layout: Layout) -> np.ndarray:
    count, texts = len(layout.lines), layout.texts
    places, stripped = np.arange(count), [text.strip() for text in texts]
    errors = np.zeros(count)
    errors[list(error_lines(layout.lines))] = 1
    forms = [_DIGITS.sub("0", text) for text in stripped]
    repeats = Counter(forms)
    last = {form: place for place, form in enumerate(forms)}
    recent = [message.content for message in step.history[-_RECENT_MESSAGES:] if message.role == "tool"]
    seen = {line.rpartition("\t")[2].strip() for content in recent for line in content.split("\n")}
    defines = np.array([name is not None for name in layout.names])
    columns = [
        _log([len(line) for line in layout.lines]),
        _log([len(text) for text in stripped]),
        _log(layout.indents),
        np.sign(layout.indents - np.roll(layout.indents, 1)),
        places / count,
        _log(places),
        _log(places[::-1]),
        _log(places - layout.blocks),
        _log(np.bincount(layout.blocks)[layout.blocks]),
        _log([repeats[form] - 1 for form in forms]),
        [last[form] == place for place, form in enumerate(forms)],
        [len(text) > 8 and text in seen for text in stripped],
        layout.numbers > 0,
        layout.numbers - np.roll(layout.numbers, 1) == 1,
        layout.blank,
        layout.prose,
        defines,
        defines[layout.blocks],
        layout.blocks == 0,
        layout.blocks == layout.blocks[max(count - 2, 0)],
        errors,
        *([bool(pattern.match(text)) for text in texts] for pattern in _PATTERNS),
    ]
    kind = kind_of(step)
    whole = [
        *(kind == one for one in KINDS),
        _log(count),
        _log(defines.sum()),
        _log(len(step.history)),
        errors[1:].any(),
    ]
    return np.hstack([np.array(columns, np.float32).T, np.tile(np.array(whole, np.float32), (count, 1))])


def _log(values: object) -> np.ndarray:
    return np.log1p(np.asarray(values, np.float32)) / 4
