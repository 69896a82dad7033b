"""The usage that a provider reports, read from its response."""

import base64
import json
import zlib

import pytest

from raypruner.apis import usage
from raypruner.apis.usage import UsageReader
from raypruner.logs.usage import Usage

BILLED = Usage(input=5, cache_read=100, cache_write=20, output=9)
ANTHROPIC = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 9}
DETAILS = {"cached_tokens": 100, "cache_write_tokens": 20}
CHAT = {"model": "m", "usage": {"prompt_tokens": 125, "completion_tokens": 9, "prompt_tokens_details": DETAILS}}
RESPONSE = {"model": "m", "usage": {"input_tokens": 125, "output_tokens": 9, "input_tokens_details": DETAILS}}
CONVERSE = {"inputTokens": 5, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20, "outputTokens": 9}
DECOY = {"type": "content_block_delta", "delta": {"text": 'é\ndata: {"usage": {"input_tokens": 7}}', "usage": 1}}
CLAUDE_EVENTS = [
    {"type": "message_start", "message": {"model": "m", "usage": {**ANTHROPIC, "output_tokens": 1}}},
    DECOY,
    {"type": "message_delta", "usage": {"input_tokens": 0, "cache_read_input_tokens": None, "output_tokens": 9}},
]
AWS = "application/vnd.amazon.eventstream"


def sse(events, end="\n"):
    return "".join(f"event: e{end}data: {json.dumps(event)}{end}{end}" for event in events).encode()


def frames(events):
    stream, headers = b"", b"\x0b:event-type\x07\x00\x05chunk"
    for payload in (json.dumps(event).encode() for event in events):
        start = (16 + len(headers) + len(payload)).to_bytes(4) + len(headers).to_bytes(4)
        frame = start + zlib.crc32(start).to_bytes(4) + headers + payload
        stream += frame + zlib.crc32(frame).to_bytes(4)
    return stream


ANSWERS = {
    "anthropic": ("application/json", json.dumps({"model": "m", "usage": ANTHROPIC}, indent=1).encode()),
    "chat": ("application/json", json.dumps(CHAT).encode()),
    "responses": ("application/json", b"\n " + json.dumps(RESPONSE).encode()),
    "anthropic stream": ("text/event-stream", sse(CLAUDE_EVENTS, "\r\n")),
    "chat stream": ("text/event-stream", sse([{"usage": None}, CHAT]) + b"data: [DONE]\n\n"),
    "responses stream": ("", sse([{"response": {"usage": None}}, {"response": RESPONSE}]).rstrip()),
    "invoke stream": (AWS, frames({"bytes": base64.b64encode(json.dumps(e).encode()).decode()} for e in CLAUDE_EVENTS)),
    "converse stream": (AWS, frames([DECOY, {"usage": CONVERSE}])),
}


def read(content_type, body, size):
    reader = UsageReader(content_type)
    for start in range(0, len(body), size):
        reader.feed(body[start : start + size])
    return reader


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize("name", ANSWERS)
def test_every_response_gives_its_usage_in_pieces_of_any_size(name, size):
    reader = read(*ANSWERS[name], size)
    assert reader.usage() == BILLED
    assert reader.model == (None if "converse" in name else "m")


@pytest.mark.parametrize("content_type", ["", AWS])
@pytest.mark.parametrize("body", [b"", b'{"input_tokens": 5}', b'{"usage": [1]}', b'\xff"usage"\n', bytes(40)])
def test_a_response_without_usage_gives_none(content_type, body):
    assert read(content_type, body, 3).usage() is None


def test_writes_for_an_hour_are_told_apart():
    counts = {**ANTHROPIC, "cache_creation": {"ephemeral_5m_input_tokens": 8, "ephemeral_1h_input_tokens": 12}}
    assert read("", json.dumps({"usage": counts}).encode(), 50).usage() == Usage(5, 100, 20, 9, 12)


def test_the_limit_is_on_one_event_and_not_on_the_stream(monkeypatch):
    monkeypatch.setattr(usage, "MAX_EVENT_BYTES", 500)
    assert read("", sse([DECOY] * 100 + [CHAT]), 50).usage() == BILLED
    assert read("", sse([{"text": "x" * 600}, CHAT]), 50).usage() is None
