"""Which head prunes, and how hard: the settings that `prune`, `serve`, `eval` and `replay` share."""

from dataclasses import replace
from typing import Self

from pydantic import field_validator, model_validator

from raypruner.backbone.config import BackboneChoice
from raypruner.baselines import BaselineSettings
from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.guards import GuardConfig
from raypruner.pruning.target import Target
from raypruner.support.errors import UserError
from raypruner.support.settings import Settings
from raypruner.tracking.connection import TrackingSettings
from raypruner.tracking.registry import load_head


class PruneSettings(Settings):
    head: str | None = None
    backbone: BackboneChoice | None = None
    threshold: float | None = None
    recall: float | None = None
    budget: float | None = None
    trust_remote_code: bool = False
    guards: GuardConfig = GuardConfig()
    baseline: BaselineSettings = BaselineSettings()
    mlflow: TrackingSettings = TrackingSettings()

    @field_validator("backbone", mode="before")
    @classmethod
    def _name_as_model(cls, backbone: object) -> object:
        return {"model": backbone} if isinstance(backbone, str) else backbone

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        self.target()
        return self

    def target(self) -> Target:
        return Target(self.threshold, self.recall, self.budget)

    def saved_head(self) -> SavedHead:
        choice = self.backbone or BackboneChoice()
        saved = load_head(self.head, self.mlflow.uri, choice.model)
        saved = saved.with_verified_backbone(choice.model, self.trust_remote_code)
        if saved.backbone:
            return replace(saved, backbone=replace(saved.backbone, engine=choice.engine, vllm_args=choice.vllm_args))
        if choice.engine == "vllm":
            raise UserError("backbone.engine: this head reads no backbone")
        return saved
