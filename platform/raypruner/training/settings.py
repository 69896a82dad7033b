"""The settings of the training job."""

from typing import Annotated, Literal

from pydantic import Field

from raypruner.backbone.config import BackboneConfig, ContextConfig, ShardingConfig
from raypruner.heads.config import HeadConfig
from raypruner.labelling.settings import LabelSettings
from raypruner.support.settings import Settings
from raypruner.tracking.connection import TrackingSettings
from raypruner.training.config import TrainConfig


class SplitSettings(Settings):
    by: Literal["auto", "repo", "task"] = "auto"
    fraction: float = Field(default=0.15, gt=0, lt=1)
    seed: int = 0


class ResourceSettings(Settings):
    prefill_workers: int | None = Field(default=None, ge=1)
    prefill_cpus: float = Field(default=1, gt=0)
    prefill_gpus: int | None = Field(default=None, ge=0, le=1)
    train_workers: int = Field(default=1, ge=1)
    train_cpus: float = Field(default=1, gt=0)
    train_gpus: int | None = Field(default=None, ge=0, le=1)
    gpu_memory_gb: float = Field(default=80, gt=0)
    wait_s: float = Field(default=0, ge=0)


class JobSettings(Settings):
    data: str | list[str] | None = None
    times: list[Annotated[int, Field(ge=1, le=100)]] | None = None
    """How often an epoch takes the steps of each entry of `data`, so that a large corpus does not drown a small one."""
    runs: str | list[str] | None = None
    """Logs of whole runs. From them and from `data`, a light head learns which lines an agent goes back to."""
    val: str | None = None
    storage: str | None = None
    save_to: str | None = None
    """A folder for a copy of the head."""
    s3_endpoint: str | None = None
    shard_steps: int = Field(default=32, ge=1)
    labels: LabelSettings = LabelSettings()
    split: SplitSettings = SplitSettings()
    backbone: BackboneConfig = BackboneConfig()
    context: ContextConfig = ContextConfig()
    sharding: ShardingConfig = ShardingConfig()
    head: HeadConfig = HeadConfig()
    train: TrainConfig = TrainConfig()
    resources: ResourceSettings = ResourceSettings()
    mlflow: TrackingSettings = TrackingSettings()

    def cross_validates(self) -> bool:
        return self.head.folds > 1 and self.val is None

    def shard_size(self, steps: int, workers: int) -> int:
        """Give each rank `shard_steps`, but each worker a few shards, to even out loads and show progress."""
        return max(1, min(self.shard_steps * self.sharding.ranks, steps // (4 * workers)))
