"""The settings of the server."""

import os
import re

import httpx
from pydantic import Field, field_validator

from raypruner.backbone.config import ShardingConfig
from raypruner.baselines import BaselineName
from raypruner.proxy.store import StoreSettings
from raypruner.pruning.policy import PolicySettings
from raypruner.pruning.prices import PriceSettings
from raypruner.support.errors import require
from raypruner.tracking.prune_settings import PruneSettings

AUTO = "auto"
MAKERS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "chatgpt": "https://chatgpt.com/backend-api/codex",
}


class ServeSettings(PruneSettings, PolicySettings):
    upstream: str | None = None
    upstreams: dict[str, str] = Field(default={}, validate_default=True, repr=False)
    upstream_timeout_s: float = Field(default=3600, gt=0)
    breakpoints: bool = True
    originals: bool = True
    backends: tuple[BaselineName, ...] = ()
    store: StoreSettings = Field(default_factory=StoreSettings)
    prices: PriceSettings = PriceSettings()
    mlflow_interval_s: float | None = Field(default=None, ge=0)

    deadline_s: float = Field(default=60, gt=0)
    max_body_mb: float = Field(default=32, gt=0)
    max_requests: int = Field(default=256, ge=1)
    max_queue: int = Field(default=64, ge=1)

    sharding: ShardingConfig = ShardingConfig()
    prefix_cache_mb: float = Field(default=2048, ge=0)
    batch_chars: int | None = Field(default=None, ge=0)
    gateways: int = Field(default=1, ge=1)
    replicas: int = Field(default=1, ge=1)
    cpus: float = Field(default=1, gt=0)
    gpus: float | None = Field(default=None, ge=0, le=1)
    wait_s: float = Field(default=0, ge=0)

    def needs_ray(self) -> bool:
        return max(self.replicas, self.gateways, self.sharding.ranks) > 1

    def mlflow_every_s(self) -> float:
        """Totals go to MLflow only if an interval or a tracking server is given."""
        usual = 300 if self.mlflow.uri or os.environ.get("MLFLOW_TRACKING_URI") else 0
        return usual if self.mlflow_interval_s is None else self.mlflow_interval_s

    @field_validator("upstream")
    @classmethod
    def _check_upstream(cls, upstream: str | None) -> str | None:
        if upstream not in (None, AUTO):
            url = _parse_url(upstream or "")
            require(not (url.userinfo or url.query or url.fragment), "give no password or query: agents send their own")
        return upstream

    @field_validator("upstreams")
    @classmethod
    def _add_the_makers(cls, given: dict[str, str]) -> dict[str, str]:
        makers = {name: os.environ.get(f"RAYPRUNER_{name.upper()}_URL") or url for name, url in MAKERS.items()}
        for name, url in (upstreams := makers | given).items():
            require(name != AUTO and re.fullmatch(r"[\w-]+", name, re.ASCII), "a name is letters, digits, _ and -")
            _parse_url(url, f"{name}: ")
        return upstreams


def _parse_url(text: str, name: str = "") -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    require(url.scheme in ("http", "https") and url.host, f"{name}expected a URL such as https://api.openai.com")
    return url
