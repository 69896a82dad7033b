"""The settings of `raypruner prune` and of the Serve app."""

from dataclasses import replace

from pydantic import Field

from raypruner.backbone.config import ShardingConfig
from raypruner.config import Settings
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.saved_head import SavedHead
from raypruner.tracking.registry import load_head


class MlflowSettings(Settings):
    uri: str | None = None


class PruneSettings(Settings):
    head: str | None = None
    backbone: str | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    trust_remote_code: bool = False
    guards: GuardConfig = GuardConfig()
    mlflow: MlflowSettings = MlflowSettings()

    def saved_head(self) -> SavedHead:
        saved = load_head(self.head, self.mlflow.uri, self.backbone).on(self.backbone, self.trust_remote_code)
        return (
            saved if self.threshold is None else replace(saved, config=replace(saved.config, threshold=self.threshold))
        )


class ServeSettings(PruneSettings):
    sharding: ShardingConfig = ShardingConfig()
    replicas: int = Field(default=1, ge=1)
    cpus: float = Field(default=1, gt=0)
    gpus: float | None = Field(default=None, ge=0, le=1)
    wait_s: float = Field(default=0, ge=0)
    deadline_s: float = Field(default=60, gt=0)
    max_body_mb: float = Field(default=16, gt=0)
