"""SWE-Pruner, the earlier model, behind its makers' HTTP service."""

from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import numpy as np

from raypruner.backbone.engine import ShouldStop, raise_if
from raypruner.baselines.base import LineScorer, question
from raypruner.baselines.settings import SwePruner
from raypruner.heads.scorer import Reading
from raypruner.logs.step import Step
from raypruner.support.errors import UserError, redact, summary
from raypruner.text.lines import from_splitlines_numbers


class Baseline(LineScorer):
    def __init__(self, settings: SwePruner) -> None:
        if not settings.url:
            raise UserError("baseline.swe_pruner.url: give the address of its service's /prune; there is no default")
        self._settings, self._url, self._http = settings, settings.url, httpx.Client()
        self._threads = ThreadPoolExecutor()

    def score_lines(self, step: Step, lines: list[str], should_stop: ShouldStop) -> Reading:
        raise_if(should_stop)
        text = "".join(lines)
        request = {"query": question(step), "code": text, "threshold": self._settings.threshold}
        call = self._threads.submit(self._http.post, self._url, json=request, timeout=self._settings.timeout_s)
        while wait([call], timeout=0.05).not_done:
            raise_if(should_stop)
        try:
            answer = call.result().raise_for_status().json()
            if answer.get("error_msg"):
                raise ValueError(answer["error_msg"])
            kept = from_splitlines_numbers(text, answer["kept_frags"])
            return np.isin(np.arange(1, len(lines) + 1), kept).astype(float)
        except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"baseline.swe_pruner.url: {redact(self._url)}: {summary(error)}") from None
