"""The page that `raypruner ui` opens. MLflow's own home page is about tracing, and its table shows no score."""

import json
from typing import Any

from raypruner.tracking.connection import TrackingSettings, experiment_id

_VIEW = "scores"
_SCORES = [f"metrics.`{name}`" for name in ("cut_at_90", "best_f1")]
# These columns fit a window of 1280 pixels, also beside the assistant that MLflow opens on a first visit.
_WIDTHS = {"attributes.`Run Name`": 260, **dict.fromkeys(_SCORES, 100), "runDateAndNestInfo": 145}


def landing_page(client: Any) -> str:
    """Return the path of the runs of the newest run's experiment, in a saved view with the main scores."""
    newest = client.search_runs([one.experiment_id for one in client.search_experiments()], max_results=1)
    experiment = newest[0].info.experiment_id if newest else experiment_id(client, TrackingSettings())
    view = {"selectedColumns": _SCORES, "columnOrder": list(_WIDTHS), "columnWidths": _WIDTHS}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view))
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_VIEW}"
