"""The one thread that runs the backbone, and the order of its work: small outputs go first."""

import atexit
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
_SMALL_CHARS = 8192
_LONGEST_PASS_S = 30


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

    def priority(self) -> tuple[int, bool]:
        """Lower goes first: by size, in classes that double, and then awaited jobs before the others."""
        return (len(self.step.output) // _SMALL_CHARS).bit_length(), not self.awaited


class BackboneQueue:
    def __init__(self, batch_chars: int, prepare_thread: Callable[[], None], interleaves: bool = True) -> None:
        """With `interleaves`, a job lets those of a better priority run between its passes, and then goes on."""
        self._batch_chars, self._jobs, self._changed = batch_chars, list[Job](), threading.Condition()
        self._interleaves, self._counted_until = interleaves, 0.0
        self.busy_seconds = 0.0
        self._closed = False
        self._thread = threading.Thread(target=self._work, args=(prepare_thread,), daemon=True, name="backbone")
        self._thread.start()
        atexit.register(self.close)

    def close(self) -> None:
        """Stop after the pass that is running. A process that exits in the middle of one aborts."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_LONGEST_PASS_S)

    def submit(self, job: Job) -> Future[Any]:
        with self._changed:
            self._jobs = [*(other for other in self._jobs if not other.result.done()), job]
            self._changed.notify()
        return job.result

    def _work(self, prepare_thread: Callable[[], None]) -> None:
        if sys.platform == "linux":  # where it holds for this thread and torch's, so requests get the cores first
            os.nice(_NICENESS)
        prepare_thread()
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                batch = self._take()
            self._counted_until = time.monotonic()
            if batch:
                self._run(batch)

    def _take(self, ahead_of: Job | None = None) -> list[Job]:
        """Among equals, awaited jobs go in turn. Of the others the newest go first: the oldest are nearly too late."""
        with self._changed:
            awaited = [job for job in self._jobs if job.awaited]
            ordered = sorted([*awaited, *(job for job in self._jobs[::-1] if not job.awaited)], key=Job.priority)
            if ahead_of:
                ordered = [job for job in ordered if job.priority() < ahead_of.priority()]
            if not ordered:
                return []
            first, *others = ordered
            batch, room = [first], self._batch_chars - len(first.step.output)
            for job in others:
                if job.scorer is first.scorer and job.awaited == first.awaited and len(job.step.output) <= room:
                    batch.append(job)
                    room -= len(job.step.output)
            self._jobs = [job for job in self._jobs if job not in batch]
        return batch

    def _run(self, batch: list[Job]) -> None:
        def should_stop() -> bool:
            while not self._closed and any(job.is_wanted() for job in batch):
                if not (self._interleaves and (urgent := self._take(ahead_of=batch[0]))):
                    return False
                self._run(urgent)
            return True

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
        now = time.monotonic()
        self.busy_seconds, self._counted_until = self.busy_seconds + now - self._counted_until, now
        for job, outcome in zip(batch, outcomes, strict=True):
            with contextlib.suppress(InvalidStateError):  # cancelled
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)
