"""The light head as a kind of head, and its scorer on ONNX Runtime."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raypruner.backbone.engine import Engine, ShouldStop, never, raise_if
from raypruner.heads.light.cues import Cues, cues_of
from raypruner.heads.light.ranking import scores_from
from raypruner.heads.light.recent import Recent
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Assessment, CalibratedScorer, Reading
from raypruner.logs.step import Step
from raypruner.support.errors import UserError, summary
from raypruner.text.lines import split_lines

if TYPE_CHECKING:
    from raypruner.heads.config import HeadConfig
    from raypruner.heads.light.network import LightNetwork

# A longer output is read in parts. That bounds memory and the time between two chances to stop.
_LINES_AT_ONCE = 1000
# The agent's reply changes the cues. The agent waits while they are read again, so a larger output does without.
_MOST_CHARS_READ_AGAIN = 30_000


class LightHead:
    """See `HeadClass`. The weights are an ONNX `graph`, and the `correction` that turns its logits into chances."""

    cues = staticmethod(cues_of)

    @classmethod
    def check(cls, saved: SavedHead) -> None:
        if saved.weights["graph"].dtype != np.uint8 or saved.weights["correction"].shape != (2, 2):
            raise ValueError("these are not the weights of a light head")

    @classmethod
    def scorer(cls, saved: SavedHead, engine: Engine | None) -> "LightScorer":
        return LightScorer(saved)

    @classmethod
    def network(cls) -> "type[LightNetwork]":
        from raypruner.heads.light.network import LightNetwork  # only training needs torch

        return LightNetwork


class LightScorer(CalibratedScorer):
    def __init__(self, saved: SavedHead) -> None:
        super().__init__(saved.config, saved.calibration)
        self._config: HeadConfig = saved.config
        self._correction, self._session = saved.weights["correction"], _session(saved.weights["graph"].tobytes())

    def read(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[Reading]:
        return [self._logits(replace(step, reply=None), should_stop) for step in steps]

    def score(self, step: Step, reading: Reading) -> list[float]:
        return self.assess(step, reading).scores

    def assess(self, step: Step, reading: Reading) -> Assessment:
        reads_again = step.reply and len(step.output) <= _MOST_CHARS_READ_AGAIN
        logits = self._logits(step, never) if reads_again else reading.astype(np.float32)
        chars = np.fromiter(map(len, split_lines(step.output)), np.float32)
        slope, shift = self._correction
        needed, quoted = (1 / (1 + np.exp(-(slope * logits + shift)))).T.tolist()
        return Assessment(scores_from(logits, chars, self._config).tolist(), needed, quoted)

    def _logits(self, step: Step, should_stop: ShouldStop) -> np.ndarray:
        """Return [lines, 2]: the logits that each line is needed, and that it is quoted later."""
        recent, parts = Recent(step), []
        for part in _parts(step.output):
            raise_if(should_stop)
            parts.append(self.member_logits(cues_of(replace(step, output=part), recent)).mean(0))
        return np.concatenate(parts)

    def member_logits(self, cues: Cues) -> np.ndarray:
        """Return [members, lines, 2]."""
        return np.asarray(self._session.run(None, graph_inputs(cues))[0])


def graph_inputs(*samples: Cues) -> dict[str, np.ndarray]:
    """Join the cues of one or more steps end to end. The `word` arrays get a first row for "no word"."""
    inputs = {name: np.concatenate(arrays) for name, *arrays in zip(Cues._fields, *samples, strict=True)}
    inputs["owners"] = owners = np.repeat(np.arange(len(samples)), [len(cues.line) for cues in samples])
    words_before = np.cumsum([0, *(len(cues.word) for cues in samples)])[owners, None]
    inputs["line_words"] = np.where(inputs["line_words"] > 0, inputs["line_words"] + words_before, 0)
    inputs["line_spans"] = inputs["line_spans"] + np.arange(len(owners))[:, None, None]
    for name in ("word", "word_reply", "word_hashes"):
        inputs[name] = np.insert(inputs[name], 0, 0, axis=0)
    return {name: array.astype(np.float32 if array.dtype.kind == "f" else np.int64) for name, array in inputs.items()}


def _parts(output: str) -> Iterator[str]:
    lines = split_lines(output)
    size = -(-len(lines) // -(-len(lines) // _LINES_AT_ONCE))
    return ("".join(lines[start : start + size]) for start in range(0, len(lines), size))


def _session(graph: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # One thread leaves the other cores to the agent. An arena would hold on to the largest output's memory.
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no class below this
        raise UserError(f"--head: not a head ({summary(error)})") from None
