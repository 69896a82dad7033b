"""The server's totals as the metrics of an MLflow run."""

import logging
import time
from collections.abc import Mapping

from raypruner.proxy.savings_log import summarise
from raypruner.proxy.store import Store
from raypruner.support.errors import summary
from raypruner.tracking.connection import TrackingSettings, connect, experiment_id

logger = logging.getLogger(__name__)


class MlflowTotals:
    """The gateways of a launch share one run, whose id is in the store."""

    def __init__(self, settings: TrackingSettings, store: Store, launch: str) -> None:
        self._settings, self._store, self._launch = settings, store, launch
        self._logged: dict[str, float] = {}

    def log(self, totals: Mapping[str, float], head: Mapping[str, str]) -> None:
        """Log the totals if they have changed. A failure is only reported."""
        metrics = {name: amount for name, amount in totals.items() if not name.startswith(("delay/", "requests/"))}
        if metrics == self._logged:
            return
        try:
            client = connect(self._settings.uri)
            from mlflow.entities import Metric, RunTag

            key = f"mlflow:{self._launch}"
            if not (run_id := self._store.get([key]).get(key)):
                name = self._settings.run_name or f"serve-{self._launch[:8]}"
                run_id = client.create_run(experiment_id(client, self._settings), run_name=name).info.run_id.encode()
                # A server may be killed at any time, and must not leave a run that seems to go on.
                client.set_terminated(run_id.decode())
                if first := self._store.add(key, run_id):
                    client.delete_run(run_id.decode())
                    run_id = first
            chat, now = summarise(totals)["chat"], int(time.time() * 1000)
            shares = {f"saved/{name}": chat[name]["saved"] for name in ("prompt_tokens", "prompt_cost")}
            step = int(sum(amount for name, amount in metrics.items() if name.startswith("outputs/")))
            client.log_batch(
                run_id.decode(),
                [Metric(name, amount, now, step) for name, amount in (metrics | shares).items()],
                tags=[RunTag(f"head.{name}", value) for name, value in head.items()],
            )
            self._logged = metrics
        except Exception as error:  # MLflow passes on the errors of whatever store is behind it
            logger.warning("MLflow failed: %s", summary(error))
