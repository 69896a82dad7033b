"""Finding a head from what the user calls it."""

import tempfile
from pathlib import Path

from raypruner.heads import authors_head
from raypruner.heads.saved_head import FILES, SavedHead
from raypruner.support.console import say
from raypruner.support.errors import UserError, redact, summary
from raypruner.support.storage import locate

SHIPPED = ("default", "fast")


def load_head(reference: str | None = None, mlflow_uri: str | None = None, backbone: str | None = None) -> SavedHead:
    """Load a head from a shipped head's name, a folder, `s3://`, `models:/` or a hub id.

    `backbone` is for the authors' heads, which do not name theirs.
    """
    reference = reference or "default"
    if reference in SHIPPED:
        head = SavedHead.load(Path(__file__).parents[1] / "heads" / reference)
    elif reference.startswith("models:/"):
        head = _from_registry(reference, mlflow_uri)
    else:
        folder = locate(reference)
        if isinstance(folder, Path) and not folder.exists():
            from huggingface_hub import snapshot_download

            try:
                folder = Path(snapshot_download(reference, allow_patterns=[*FILES, *authors_head.FILES]))
            except Exception:  # the hub client raises its own, its HTTP library's and ValueError
                raise UserError(f"--head: {redact(reference)} is no folder, and no head on the hub") from None
        theirs = authors_head.holds_one(folder)
        head = authors_head.load(folder, reference, backbone) if theirs else SavedHead.load(folder)
    say(f"head: {redact(reference)}" + (f" on {backbone or head.backbone.model}" if head.backbone else ""))
    return head


def _from_registry(uri: str, mlflow_uri: str | None) -> SavedHead:
    from raypruner.tracking.connection import connect

    with tempfile.TemporaryDirectory() as scratch:
        try:
            connect(mlflow_uri)
            import mlflow

            model = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        except Exception as error:
            raise UserError(f"--head: cannot fetch {redact(uri)}: {summary(error)}") from None
        return SavedHead.load(Path(model, "data", "head"))
