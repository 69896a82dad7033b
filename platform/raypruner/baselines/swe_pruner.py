"""SWE-Pruner, the earlier model, behind its makers' HTTP service."""

import time

import httpx
import numpy as np

from raypruner.baselines.base import LineScorer, check, question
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

    def score_lines(self, step: Step, lines: list[str], deadline: float | None) -> Reading:
        check(deadline)
        text, seconds = "".join(lines), self._settings.timeout_s if deadline is None else deadline - time.monotonic()
        request = {"query": question(step), "code": text, "threshold": self._settings.threshold}
        try:
            answer = self._http.post(self._url, json=request, timeout=seconds).raise_for_status().json()
            if answer.get("error_msg"):
                raise ValueError(answer["error_msg"])
            kept = from_splitlines_numbers(text, answer["kept_frags"])
            return np.isin(np.arange(1, len(lines) + 1), kept).astype(float)
        except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"baseline.swe_pruner.url: {redact(self._url)}: {summary(error)}") from None
