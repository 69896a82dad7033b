"""The cue table of an output has a row for each line."""

import numpy as np

from raypruner.heads.cues import shape
from raypruner.heads.cues.overlap import Overlap
from raypruner.logs.step import Step
from raypruner.logs.task import task_statement
from raypruner.text.layout import Layout

REPLY_WIDTH = 2 * Overlap.WIDTH + 1
"""The last columns are zero until the agent has replied."""
WIDTH = shape.WIDTH + 5 * Overlap.WIDTH + REPLY_WIDTH
_EARLIER_TURNS = 3


def cue_table(step: Step) -> tuple[np.ndarray, np.ndarray]:
    """Return the cues and `Layout.links`."""
    layout = Layout.of(step.output)
    overlap, count = Overlap(layout), len(layout.lines)
    turns = [message for message in step.history if message.role == "assistant"][-1 - _EARLIER_TURNS :]
    *earlier, last = [message.text() for message in turns] or [""]
    texts = [task_statement(step), step.thought, step.call.argument_text(), last, "\n".join(earlier)]
    if step.reply:
        texts += [step.reply.content, "\n".join(call.argument_text() for call in step.reply.calls)]
    end = np.ones((count, 1)) if step.reply else np.zeros((count, REPLY_WIDTH))
    return np.hstack([shape.shape_cues(step, layout), *map(overlap.cues, texts), end], dtype=np.float16), layout.links()
