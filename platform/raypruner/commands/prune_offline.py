"""`raypruner prune`: the endpoint's answers without Ray."""

import json
import sys
import time
from itertools import islice
from pathlib import Path

from raypruner.logs.files import MAX_RECORD_BYTES, read_records
from raypruner.logs.step import Call, Message, Step
from raypruner.pruning.guards import reason_to_skip
from raypruner.pruning.protocol import PruneRequest, describe
from raypruner.pruning.pruner import Pruner
from raypruner.support.errors import UserError
from raypruner.tracking.prune_settings import PruneSettings

# Neighbouring records tend to be of one run, and share its prefix when scored together.
_RECORDS_AT_ONCE = 16


def prune_records(location: str, settings: PruneSettings, with_reply: bool) -> None:
    """Print one answer per record. `latency_ms` is the mean of the records scored together."""
    if not Path(location).is_fifo():  # a pipe can be read only once
        for _ in read_records(location, PruneRequest):
            pass  # a bad record should fail now, not after an hour of good ones
    pruner = Pruner.load(settings.saved_head(), settings.guards, settings.target())
    records = read_records(location, PruneRequest)
    while group := list(islice(records, _RECORDS_AT_ONCE)):
        started = time.monotonic()
        steps = [record.step(place, with_reply) for place, record in group]
        results = pruner.prune_all(steps, [record.target() for _, record in group])
        seconds = (time.monotonic() - started) / len(group)
        for step, pruned in zip(steps, results, strict=True):
            print(json.dumps(describe(pruner.scorer.count_tokens, step.output, pruned, seconds)), flush=True)


def prune_standard_input(goal: str, command: str, settings: PruneSettings) -> None:
    data = sys.stdin.buffer.read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        raise UserError(f"standard input is over {MAX_RECORD_BYTES >> 20} MiB")
    # surrogateescape hands bytes that are not UTF-8 back as they came.
    text = data.decode(errors="surrogateescape")
    # The goal is both the task and the reason for this call.
    step = Step((Message("user", goal),), goal, Call("bash", {"command": command}), text, "standard input")
    head = settings.saved_head()
    if not reason_to_skip(step, settings.guards):
        text = Pruner.load(head, settings.guards, settings.target()).prune(step).text
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
