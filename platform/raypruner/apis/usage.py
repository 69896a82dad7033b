"""Reading the usage that a provider reports, from a response that is being relayed."""

import base64
import contextlib
import json
from typing import Any

from raypruner.logs.chat import mapping, name_or_none
from raypruner.logs.usage import Usage, usage_of

MAX_EVENT_BYTES = 32 * 2**20
_AWS_STREAM = "application/vnd.amazon.eventstream"
# A frame of AWS's stream starts with its length, its headers' length and a checksum, and ends with a checksum.
_FRAME_START, _FRAME_END = 12, 4


class UsageReader:
    """The reader takes JSON, server-sent events or AWS's frames, in pieces of any size. It never raises.

    It holds one event at a time, and gives up at one over `MAX_EVENT_BYTES`.
    """

    def __init__(self, content_type: str = "") -> None:
        self.model: str | None = None
        """The response names this model. Read it after `usage()`."""
        self._is_framed = content_type.lower().startswith(_AWS_STREAM)
        self._is_document: bool | None = None
        self._pending, self._has_given_up = bytearray(), False
        self._counts: dict[str, Any] = {}

    def feed(self, data: bytes) -> None:
        """Take the next bytes of the body, after any content encoding was undone."""
        if self._has_given_up:
            return
        self._pending += data
        if self._is_document is None and (start := data.lstrip()[:1]):
            self._is_document = start == b"{"  # ChatGPT's streams come without a content type
        if self._is_framed:
            self._read_frames()
        elif not self._is_document and b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._read_event(line)
        if len(self._pending) > MAX_EVENT_BYTES:
            self._pending, self._has_given_up = bytearray(), True

    def usage(self) -> Usage | None:
        """Return what was reported so far. A stream that broke off may lack the output."""
        self._read_event(self._pending)
        return usage_of(self._counts)

    def _read_frames(self) -> None:
        while len(self._pending) >= (size := max(int.from_bytes(self._pending[:4]), _FRAME_START + _FRAME_END)):
            payload = self._pending[_FRAME_START + int.from_bytes(self._pending[4:8]) : size - _FRAME_END]
            del self._pending[:size]
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                inner = mapping(json.loads(payload)).get("bytes")
                self._read_event(base64.b64decode(inner) if inner else payload)

    def _read_event(self, text: bytes | bytearray) -> None:
        if b'"usage"' not in text:
            return
        with contextlib.suppress(ValueError, RecursionError):
            event = mapping(json.loads(text.removeprefix(b"data:")))
            answer = event if "usage" in event else mapping(event.get("message") or event.get("response"))
            # Anthropic reports the prompt at the start of a stream, and may leave it out or give 0 at the end.
            given = mapping(answer.get("usage")).items()
            self._counts |= {name: count for name, count in given if count or name not in self._counts}
            self.model = name_or_none(answer.get("model")) or self.model
