"""Finding a head from what the user calls it."""

import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from raypruner.console import say
from raypruner.errors import UserError, redact, summary
from raypruner.pruning.saved_head import FILES, SavedHead
from raypruner.storage import home
from raypruner.tracking.connection import connect, default_uri, tracking_uri


def load_head(reference: str | None, mlflow_uri: str | None = None) -> SavedHead:
    """From a folder, a `models:/` URI or a hub id; by default, the newest registered head."""
    reference = reference or _newest_registered(mlflow_uri)
    folder = Path(reference).expanduser()
    if reference.startswith("models:/"):
        head = _from_registry(reference, mlflow_uri)
    elif folder.exists():
        head = SavedHead.load(folder)
    else:
        try:
            head = SavedHead.load(Path(snapshot_download(reference, allow_patterns=list(FILES))))
        except Exception:  # the hub client raises its own, its HTTP library's and ValueError
            raise UserError(f"--head: {redact(reference)} is no folder, models:/ URI or head on the hub") from None
    say(f"head: {redact(reference)} on {head.backbone.model}")
    return head


def _newest_registered(mlflow_uri: str | None) -> str:
    versions = []
    if tracking_uri(mlflow_uri) != default_uri() or (home() / "mlflow.db").exists():
        try:
            versions = connect(mlflow_uri).search_model_versions(
                "tags.raypruner = 'head'", max_results=1, order_by=["creation_timestamp DESC"]
            )
        except Exception as error:
            raise UserError(f"MLflow failed ({summary(error)}); name a head's folder with --head") from None
    if not versions:
        raise UserError("no head is registered yet: run `raypruner train`, or name one with --head")
    return f"models:/{versions[0].name}/{versions[0].version}"


def _from_registry(uri: str, mlflow_uri: str | None) -> SavedHead:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            connect(mlflow_uri)
            import mlflow

            model = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        except Exception as error:
            raise UserError(f"--head: cannot fetch {redact(uri)}: {summary(error)}") from None
        return SavedHead.load(Path(model, "data", "head"))
