"""The `mlflow.*` settings."""

from pydantic import Field

from raypruner.support.settings import Settings


class TrackingSettings(Settings):
    uri: str | None = None
    experiment: str = Field(default="raypruner", min_length=1)
    artifacts: str | None = None
    run_name: str | None = None
    model_name: str = Field(default="raypruner", pattern=r"^[\w.-]+$")
