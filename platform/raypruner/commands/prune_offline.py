"""`raypruner prune`: the endpoint's answers without a server."""

import codecs
import json
import shutil
import sys
import time
from itertools import islice
from pathlib import Path

from raypruner.logs.files import read_records
from raypruner.logs.step import Call, Message, Step
from raypruner.pruning.guards import reason_to_skip
from raypruner.pruning.protocol import PruneRequest, describe
from raypruner.pruning.pruner import Pruner
from raypruner.support.console import say
from raypruner.support.errors import UserError
from raypruner.tracking.prune_settings import PruneSettings

# Neighbouring records tend to be of one run, and share its prefix when scored together.
_RECORDS_AT_ONCE = 16
_SNIFFED_BYTES = 8000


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
    # No character takes over 4 bytes, so the rest of a longer input is only copied.
    data = sys.stdin.buffer.read(limit := 4 * settings.guards.max_chars + 1)
    if form := _foreign_form(data):
        advice = "prune reads text" if form == "binary" else f"convert it to UTF-8, as with `iconv -f {form} -t UTF-8`"
        raise UserError(f"standard input is {form}; {advice}")
    # surrogateescape hands bytes that are not UTF-8 back as they came.
    text = data.decode(errors="surrogateescape")
    # The goal is both the task and the reason for this call.
    step = Step((Message("user", goal),), goal, Call("bash", {"command": command}), text, "standard input")
    head = settings.saved_head()
    if reason := reason_to_skip(step, settings.guards):
        say(f"left whole: {reason}")
    else:
        text = Pruner.load(head, settings.guards, settings.target()).prune(step).text
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    if len(data) == limit:
        shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)


def _foreign_form(data: bytes) -> str | None:
    """Name the form of bytes that cannot be read as lines. In UTF-16, even a line break holds a zero byte."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "UTF-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16"
    # A log may hold a stray zero byte. Compressed data has one in 256.
    if not any(part.count(0) > max(2, len(part) // 1000) for part in (data[:_SNIFFED_BYTES], data)):
        return None
    for encoding in ("UTF-16LE", "UTF-16BE"):
        sample = data[:_SNIFFED_BYTES].decode(encoding, "replace")
        readable = sum(character.isprintable() or character.isspace() for character in sample.replace("\ufffd", ""))
        if readable > 0.95 * len(sample) and (" " in sample or "\n" in sample):
            return encoding
    return "binary"
