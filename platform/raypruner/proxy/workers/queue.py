"""The one thread that runs the backbone, and the order of its work."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from raypruner.backbone.engine import raise_if
from raypruner.heads.scorer import Reading, Scorer
from raypruner.logs.step import Step

_NICENESS = 10


@dataclass(eq=False)
class Job:
    scorer: Scorer
    step: Step
    deadline: float
    awaited: bool
    """Whether a request waits for it."""
    then: Callable[[Reading], Any] = lambda reading: reading
    """This makes the result from the reading, on the same thread."""
    result: Future[Any] = field(default_factory=Future)
    """It can be cancelled while it runs."""

    def is_wanted(self) -> bool:
        return not self.result.cancelled() and time.monotonic() <= self.deadline


class BackboneQueue:
    def __init__(self, batch_chars: int, prepare_thread: Callable[[], None]) -> None:
        self._batch_chars, self._jobs, self._changed = batch_chars, list[Job](), threading.Condition()
        self.busy_seconds = 0.0
        threading.Thread(target=self._work, args=(prepare_thread,), daemon=True, name="backbone").start()

    def submit(self, job: Job) -> Future[Any]:
        with self._changed:
            self._jobs = [*(other for other in self._jobs if not other.result.done()), job]
            self._changed.notify()
        return job.result

    def _work(self, prepare_thread: Callable[[], None]) -> None:
        if sys.platform == "linux":  # where it holds for this thread and torch's, so requests get the cores first
            os.nice(_NICENESS)
        prepare_thread()
        while True:
            self._run(self._take())

    def _take(self) -> list[Job]:
        """Take awaited jobs in turn, then the newest: under overload, the oldest are about to be too late anyway."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs)
            awaited = [job for job in self._jobs if job.awaited]
            first, *others = awaited or self._jobs[::-1]
            batch, room = [first], self._batch_chars - len(first.step.output)
            for job in others:
                if job.scorer is first.scorer and len(job.step.output) <= room:
                    batch.append(job)
                    room -= len(job.step.output)
            self._jobs = [job for job in self._jobs if job not in batch]
        return batch

    def _run(self, batch: list[Job]) -> None:
        def should_stop() -> bool:
            return not any(job.is_wanted() for job in batch)

        started = time.monotonic()
        outcomes: Sequence[Any]
        try:
            raise_if(should_stop)
            readings = batch[0].scorer.read([job.step for job in batch], should_stop)
            outcomes = [job.then(reading) for job, reading in zip(batch, readings, strict=True)]
        except Exception as error:
            if len(batch) > 1:  # one bad output must not fail its neighbours
                for job in batch:
                    self._run([job])
                return
            outcomes = [error]
        self.busy_seconds += time.monotonic() - started
        for job, outcome in zip(batch, outcomes, strict=True):
            with contextlib.suppress(InvalidStateError):  # cancelled
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)
