"""What the heads on a backbone share: the interface of their torch module, and the scorer that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from raypruner.backbone.engine import Engine, ShouldStop, never
from raypruner.backbone.prompts import PromptBuilder
from raypruner.heads.config import HeadConfig
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import CalibratedScorer, Reading
from raypruner.logs.step import Step
from raypruner.text.lines import split_lines

NO_FOLD = -1
# Bounds a head's activations on a very long output.
TOKENS_AT_ONCE = 8192
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes logits, labels and the samples' lengths, and gives one loss for each sample."""


@dataclass(frozen=True)
class Batch:
    """Training samples end to end, with no padding."""

    hidden: Tensor
    buckets: Tensor
    labels: Tensor
    lengths: Tensor
    lines: Tensor
    """Each token's line, counted on through the batch."""
    cues: Tensor | None = None
    """This and the rest are for a line head, whose "tokens" are lines."""
    links: Tensor | None = None
    folds: Tensor | None = None

    @property
    def rows(self) -> int:
        return len(self.hidden)


class Network(nn.Module, ABC):
    width_weight: ClassVar[str]
    """The name of a weight that is as long as the backbone is wide."""

    def __init__(self, width: int, config: HeadConfig) -> None:
        super().__init__()
        self.width, self.config = width, config

    @classmethod
    def load(cls, saved: SavedHead) -> Self:
        network = cls(len(saved.weights[cls.width_weight]), saved.config)
        network.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in saved.weights.items()})
        return network.eval().requires_grad_(False)

    @classmethod
    def check(cls, saved: SavedHead) -> int:
        return cls.load(saved).width

    @classmethod
    def scorer(cls, saved: SavedHead, engine: Engine | None) -> "HeadScorer":
        return HeadScorer(saved, cls.load(saved), engine)

    @classmethod
    @abstractmethod
    def untrained(cls, config: HeadConfig, features: Sequence[Callable[[], Tensor]]) -> Self:
        """Make a network to train. Each of `features` reads the hidden states of one sample."""

    @abstractmethod
    def read(self, hidden: Tensor, token_lines: Tensor, line_count: int) -> Tensor:
        """Reduce the hidden states of an output's tokens to a `Reading`."""

    @abstractmethod
    def score(self, step: Step, reading: Reading) -> list[float]: ...

    @abstractmethod
    def losses(self, batch: Batch, loss: Loss) -> Tensor: ...

    @abstractmethod
    def predict(self, batch: Batch, line_count: int, loss: Loss) -> tuple[Tensor, Tensor]:
        """Return line scores, in a row without the agent's replies and perhaps a row with them, and the losses."""

    def saved_weights(self, validation: Iterable[Batch]) -> dict[str, np.ndarray]:
        return {name: weight.cpu().numpy() for name, weight in self.state_dict().items()}


class HeadScorer(CalibratedScorer):
    def __init__(self, saved: SavedHead, network: Network, engine: Engine | None) -> None:
        assert saved.backbone
        super().__init__(saved.config, saved.calibration)
        self.prompts, self.engine = PromptBuilder.load(saved.backbone, saved.context), engine
        self.head = network.to(engine.device) if engine else network

    def read(self, steps: Sequence[Step], should_stop: ShouldStop = never) -> list[Reading]:
        assert self.engine, "this scorer was made to decide on readings only"
        prompts = [self.prompts.build(step) for step in steps]
        readings = {
            index: self.read_hidden(steps[index].output, hidden, torch.from_numpy(prompts[index].token_lines))
            for index, hidden in self.engine.features(prompts, should_stop)
        }
        return [readings[index] for index in range(len(steps))]

    def read_hidden(self, output: str, hidden: Tensor, token_lines: Tensor) -> Reading:
        """Make a reading from the hidden states of the output's tokens, and the line of each."""
        reading = self.head.read(hidden, token_lines, len(split_lines(output)))
        if not (torch.stack(hidden.aminmax()).isfinite().all() and reading.isfinite().all()):
            raise FloatingPointError("the backbone gave non-finite features")
        return reading.cpu().numpy()

    def score(self, step: Step, reading: Reading) -> list[float]:
        return self.head.score(step, reading)

    def count_tokens(self, text: str) -> int:
        return self.prompts.tokens.count(text)
