"""Why hindsight kept each line, in words for the review page."""

import re
from collections.abc import Sequence

import numpy as np

from raypruner.labelling.hindsight import shipped_weights, signals, style_of, used_lines
from raypruner.logs.protected import reason_to_protect
from raypruner.logs.step import Message, Step
from raypruner.text.layout import Layout

# Each reason stands for the signals whose names match. Signals that hold for a whole output tell no line from another.
_REASONS = {
    "it is near a line that the agent quoted": r"quoted(_later)?(_nearby|_in_block)?|(encloses|defines)_used",
    "the agent had just written it": r"just_written(_nearby|_in_block)?",
    "the agent went on to open or name its file or line": r"file_opened(_later)?|file_said|number_said|range_opened",
    "the agent went on to search for it": r"searched",
    "words here recur in the agent's next messages": r"(said|acted|later)_(?!.*overall).*",
    "words here are in the call or its thought": r"(thought|asked)_(?!.*overall).*",
    "words here are in the request": r"(task|request)_(?!.*overall).*",
    "words here are in the agent's recent edits": r"edits_(?!.*overall).*",
    "it is near an error": r"error_(detail|nearby|in_block)|pointed_at",
    "it is a heading or a definition": r"(heading|title|diff_header|definition|top_level)(_in_\w+)?",
    "it is a changed line": r"(added|removed)(_in_\w+)?",
    "it is near the start or the end": r"near_(start|end).*",
}
_NO_SIGN = "most lines of such an output are needed"
# A reason that adds less to a line's log odds explains nothing.
_LEAST_WEIGHT = 0.2


def hindsight_reasons(step: Step, turns: Sequence[Message], kept: np.ndarray) -> list[str]:
    """Give each kept line the rule that kept it, or else the reason that added most to its score."""
    if reason_to_protect(step):
        return ["this output is never pruned"] * len(kept)
    layout, weights = Layout.of(step.output), shipped_weights()[style_of(step)]
    found = signals(step, turns, layout)
    added = [
        np.sum([weights[name] * signal for name, signal in found.items() if re.fullmatch(pattern, name)], axis=0)
        for pattern in _REASONS.values()
    ]
    reasons = np.array([*_REASONS, _NO_SIGN], object)[np.argmax([*added, np.full(len(kept), _LEAST_WEIGHT)], axis=0)]
    blocks = layout.definitions()
    inner = kept & (blocks >= 0) & (blocks != np.arange(len(kept)))
    reasons[blocks[inner]] = "it opens a definition with a kept line"
    reasons[found["exit_status"] > 0] = "it is the exit status"
    reasons[found["error"] > 0] = "it is an error"
    reasons[sorted(used_lines(step, turns))] = "the agent later quoted or edited it"
    return np.where(kept, reasons, "").tolist()
