"""Finding a head from what the user calls it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from raypruner.heads import authors_head
from raypruner.heads.saved_head import FILES, SavedHead
from raypruner.support.console import say
from raypruner.support.errors import UserError, redact, summary
from raypruner.support.storage import locate
from raypruner.tracking.connection import connect

SHIPPED = ("default", "fast")
_MOVING = re.compile(r"models:/([^/@]+)(?:/latest|@([\w-]+))/?", re.IGNORECASE)


def load_head(reference: str | None = None, mlflow_uri: str | None = None, backbone: str | None = None) -> SavedHead:
    """Load a head from a shipped head's name, a folder, `s3://`, `models:/` or a hub id.

    `backbone` is for the authors' heads, which do not name theirs.
    """
    asked = reference or "default"
    reference = pinned_reference(asked, mlflow_uri)
    if reference in SHIPPED:
        head = SavedHead.load(Path(__file__).parents[1] / "heads" / reference)
    elif reference.startswith("models:/"):
        head = _from_registry(reference, mlflow_uri)
    else:
        folder = locate(reference)
        if isinstance(folder, Path) and not folder.exists():
            unknown = f"--head: {redact(reference)} is no folder, and no head on the hub"
            if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", reference):  # no hub id, so the hub's client is not needed
                raise UserError(f"{unknown}; the shipped heads are {' and '.join(SHIPPED)}")
            from huggingface_hub import snapshot_download

            try:
                folder = Path(snapshot_download(reference, allow_patterns=[*FILES, *authors_head.FILES]))
            except Exception:  # the hub client raises its own, its HTTP library's and ValueError
                raise UserError(unknown) from None
        theirs = authors_head.holds_one(folder)
        head = authors_head.load(folder, reference, backbone) if theirs else SavedHead.load(folder)
    named = redact(reference if reference == asked else f"{reference} ({asked})")
    say(f"head: {named}" + (f" on {backbone or head.backbone.model}" if head.backbone else ""))
    return head


def pinned_reference(reference: str, mlflow_uri: str | None = None) -> str:
    """Return `models:/NAME/VERSION` for `latest` or an alias, and any other reference as it is."""
    if not (moving := _MOVING.fullmatch(reference)):
        return reference
    name, alias = moving.groups()
    with _fetching(reference):
        client = connect(mlflow_uri)
        if not alias:
            newest_of_each_stage = client.get_registered_model(name).latest_versions
            return f"models:/{name}/{max(int(one.version) for one in newest_of_each_stage)}"
        if alias not in aliases(client, name) and alias in aliases(client, sweep_model(name)):
            name = sweep_model(name)
        return f"models:/{name}/{client.get_model_version_by_alias(name, alias).version}"


def sweep_model(name: str) -> str:
    """Sweeps register under a name of their own, since MLflow's `latest` is always a model's highest version."""
    return f"{name}-sweep"


def aliases(client: Any, name: str) -> dict[str, Any]:
    from mlflow.exceptions import MlflowException

    try:
        return dict(client.get_registered_model(name).aliases)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return {}


def _from_registry(uri: str, mlflow_uri: str | None) -> SavedHead:
    with tempfile.TemporaryDirectory() as scratch:
        with _fetching(uri):
            connect(mlflow_uri)
            import mlflow

            model = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
        return SavedHead.load(Path(model, "data", "head"))


@contextmanager
def _fetching(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # MLflow passes on the errors of whatever store is behind it
        raise UserError(f"--head: cannot fetch {redact(uri)}: {summary(error)}") from None
