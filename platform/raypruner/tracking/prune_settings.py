"""Which head prunes, and how hard: the settings that `prune`, `serve`, `eval` and `replay` share."""

from typing import Self

from pydantic import model_validator

from raypruner.baselines import BaselineSettings
from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.target import Target
from raypruner.support.settings import Settings
from raypruner.tracking.connection import TrackingSettings
from raypruner.tracking.registry import load_head


class PruneSettings(Settings):
    head: str | None = None
    backbone: str | None = None
    threshold: float | None = None
    recall: float | None = None
    budget: float | None = None
    trust_remote_code: bool = False
    guards: GuardConfig = GuardConfig()
    baseline: BaselineSettings = BaselineSettings()
    mlflow: TrackingSettings = TrackingSettings()

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        self.target()
        return self

    def target(self) -> Target:
        return Target(self.threshold, self.recall, self.budget)

    def saved_head(self) -> SavedHead:
        return load_head(self.head, self.mlflow.uri, self.backbone).with_verified_backbone(
            self.backbone, self.trust_remote_code
        )
