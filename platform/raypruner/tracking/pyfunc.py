"""What `mlflow.pyfunc.load_model` makes of a registered head."""

from pathlib import Path
from typing import Any

from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.protocol import PruneRequest, answer
from raypruner.pruning.pruner import Pruner


class _Model:
    def __init__(self, pruner: Pruner) -> None:
        self._pruner = pruner

    def predict(self, model_input: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """`/prune` requests in, `/prune` answers out."""
        return [answer(self._pruner, PruneRequest.model_validate(request)) for request in model_input]


def _load_pyfunc(data_path: str) -> _Model:
    return _Model(Pruner.load(SavedHead.load(Path(data_path))))
