"""Finding a head from what the user calls it."""

import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from raypruner.console import say
from raypruner.errors import UserError, redact, summary
from raypruner.pruning import authors_head
from raypruner.pruning.saved_head import FILES, SavedHead
from raypruner.storage import home, locate
from raypruner.tracking.connection import connect, default_uri, tracking_uri


def load_head(reference: str | None, mlflow_uri: str | None = None, backbone: str | None = None) -> SavedHead:
    """From a folder, `s3://`, `models:/` or a hub id; by default, the newest registered head.

    `backbone` is for the authors' heads, which do not name theirs.
    """
    reference = reference or _newest_registered(mlflow_uri)
    if reference.startswith("models:/"):
        head = _from_registry(reference, mlflow_uri)
    else:
        folder = locate(reference)
        if isinstance(folder, Path) and not folder.exists():
            try:
                folder = Path(snapshot_download(reference, allow_patterns=[*FILES, *authors_head.FILES]))
            except Exception:  # the hub client raises its own, its HTTP library's and ValueError
                raise UserError(f"--head: {redact(reference)} is no folder, and no head on the hub") from None
        theirs = authors_head.holds_one(folder)
        head = authors_head.load(folder, reference, backbone) if theirs else SavedHead.load(folder)
    say(f"head: {redact(reference)} on {backbone or head.backbone.model}")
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
