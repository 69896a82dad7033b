"""The training recipe. Its defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal

from raypruner.backbone.config import Precision
from raypruner.heads.metrics import Measure
from raypruner.support.errors import require
from raypruner.training.losses import LossName


@dataclass(frozen=True)
class TrainConfig:
    loss: LossName = "balanced_focal"
    epochs: int = 10
    batch_size: int = 32
    """Samples per optimizer step, over all workers."""
    learning_rate: float = 3e-5
    final_rate_fraction: float = 0.5
    warmup_fraction: float = 0.05
    weight_decay: float = 0.0
    gradient_clip: float = 1.0
    select_by: Measure | Literal["last"] = "f1"
    """What picks the epoch to save."""
    seed: int = 0
    precision: Precision = "auto"
    cache_gb: float | None = None
    """Features that each worker keeps on its device; the rest stream."""

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate", "gradient_clip"):
            require(getattr(self, name) > 0, f"{name} must be above 0")
        for name in ("final_rate_fraction", "warmup_fraction"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be between 0 and 1")
        for name in ("weight_decay", "seed", "cache_gb"):
            require((getattr(self, name) or 0) >= 0, f"{name} must not be negative")
