"""Regrouping steps into shards of whole runs, through a scratch file so that memory stays flat."""

import gzip
import json
import tempfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from raypruner.logs.step import Step
from raypruner.support.storage import Location, write_private

# A run this many shards long is split after all, so that one worker never holds it whole.
_MOST_SHARDS_PER_RUN = 8


class _Entry(NamedTuple):
    run: str
    turn: int
    number: int
    offset: int
    size: int


class ShardWriter:
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the writer
        self._entries: list[_Entry] = []

    def add(self, step: Step, record: dict[str, Any]) -> None:
        """`record` is what `step` was made from. Steps are numbered in the order that they are added."""
        index = len(self._entries)
        # Gzip members can be joined as they are.
        data = gzip.compress(json.dumps([index, step.origin, record]).encode() + b"\n", compresslevel=1)
        self._entries.append(_Entry(step.opening_digest(), len(step.history), index, self._scratch.tell(), len(data)))
        self._scratch.write(data)

    def write(self, folder: Location, shard_steps: int) -> list[Location]:
        paths: list[Location] = []
        with self._scratch:
            for number, entries in enumerate(self._shards(shard_steps)):
                paths.append(folder / f"{number:06}.jsonl.gz")
                write_private(paths[-1], b"".join(map(self._read, entries)))
        return paths

    def _shards(self, shard_steps: int) -> Iterator[list[_Entry]]:
        shard: list[_Entry] = []
        for _, run in groupby(sorted(self._entries), key=lambda entry: entry.run):
            if len(shard) >= shard_steps:
                yield shard
                shard = []
            for entry in run:
                if len(shard) >= shard_steps * _MOST_SHARDS_PER_RUN:
                    yield shard
                    shard = []
                shard.append(entry)
        if shard:
            yield shard

    def _read(self, entry: _Entry) -> bytes:
        self._scratch.seek(entry.offset)
        return self._scratch.read(entry.size)


def read_shard(path: Location) -> dict[int, Step]:
    rows = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    return {index: Step.from_dict(record, origin) for index, origin, record in rows}
