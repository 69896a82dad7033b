"""A scripted provider for real agents. It stands in for Anthropic, OpenAI, ChatGPT, Vertex and Bedrock at once.

The model is a generator: it yields a `Call`, and is sent the text that came back for it. When it ends, the
model says "Done.". Like Anthropic, the provider refuses a thinking block after any change to what came before
it, also when counting tokens, and a fifth cache breakpoint.
"""

import base64
import gzip
import json
import struct
import threading
import uuid
import zlib
from dataclasses import dataclass, field
from urllib.parse import unquote

import uvicorn
import zstandard
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import wire_formats
from prompt_cache import PromptCache, Refused, signature
from upstream import Turn, outputs_of

_DECODERS = {
    "identity": bytes,
    "gzip": gzip.decompress,
    "zstd": lambda content: zstandard.ZstdDecompressor().decompressobj().decompress(content),
}


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict | str
    """A string is the input of one of OpenAI's custom tools."""
    text: str = "Let me look."


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: dict = field(default_factory=dict)
    status: int = 0
    refusal: str = ""
    is_turn: bool = False
    """Whether the script answered it. Agents also ask for titles and the like."""

    def outputs(self):
        return outputs_of(self.body)


class ScriptedProvider:
    def __init__(self, listener):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(self._serve, log_level="critical", lifespan="off", interface="asgi3", ws="none")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self.received, self._cache = [], PromptCache()
        self.play(iter(()))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._server.should_exit = True
        self._thread.join(10)

    def play(self, model):
        self._model, self._waits, self.error = model, False, None

    @property
    def turns(self):
        return [one for one in self.received if one.is_turn]

    @property
    def refusals(self):
        return [one.refusal for one in self.received if one.refusal]

    async def _serve(self, scope, receive, send):
        http = Request(scope, receive)
        self.received.append(request := Received(http.method, scope["path"], dict(http.headers)))
        content = _DECODERS[http.headers.get("content-encoding", "identity")](await http.body())
        try:
            response = self._answer(request, content)
        except Refused as refusal:
            request.refusal = str(refusal)
            error = {"type": "invalid_request_error", "message": request.refusal}
            response = JSONResponse({"type": "error", "error": error}, 400)
        request.status = response.status_code
        await response(scope, receive, send)

    def _answer(self, request, content):
        route = request.path.rpartition("/")[2].rpartition(":")[2]
        if "upgrade" in request.headers:
            return Response(status_code=426)
        if request.method != "POST" or not (api := _APIS.get(route)):
            return JSONResponse({"error": {"type": "not_found_error", "message": request.path}}, 404)
        request.body = json.loads(content)
        body = {"model": unquote(request.path), **request.body}  # Vertex and Bedrock name the model in the path
        if api == "messages":
            _check_thinking(body)
        if route == "count_tokens":
            return JSONResponse({"input_tokens": PromptCache().charge(api, body).total})
        usage = self._cache.charge(api, body)
        call = self._next_call(request)
        turn = Turn(call.text, call.arguments, call.tool) if call else Turn("Done.")
        thinks = api == "messages" and body.get("thinking", {}).get("type") in ("enabled", "adaptive")
        reply = wire_formats.Reply(body["model"], turn, uuid.uuid4().hex, usage, thinks and signature(body))
        whole, events = wire_formats.WRITERS[api](reply)
        if call and isinstance(call.arguments, str):
            item = whole["output"][-1]  # which the events share
            del item["arguments"]
            item |= {"type": "custom_tool_call", "id": f"ctc_{reply.id}", "input": call.arguments}
        if route == "invoke-with-response-stream":
            return Response(b"".join(map(_aws_event, events)), media_type="application/vnd.amazon.eventstream")
        if not body.get("stream"):
            return JSONResponse(whole)
        return Response(b"".join(wire_formats.as_sse(events, api != "completions")), media_type="text/event-stream")

    def _next_call(self, request):
        request.is_turn = _offers_tools(request.body)
        if not request.is_turn:
            return None
        try:
            call = self._model.send(request.outputs()[-1]) if self._waits else next(self._model)
        except StopIteration:
            call = None
        except Exception as error:  # the test raises it, once the agent has ended
            call, self.error = None, error
        self._waits = call is not None
        return call


_APIS = {
    **{api: api for api in wire_formats.WRITERS},
    **dict.fromkeys(["count_tokens", "rawPredict", "streamRawPredict"], "messages"),
    **dict.fromkeys(["invoke", "invoke-with-response-stream"], "messages"),
}


def _offers_tools(body):
    items = body.get("input") if isinstance(body.get("input"), list) else ()
    return bool(body.get("tools") or any(item.get("tools") for item in items))


def _check_thinking(body):
    """Whatever the model, a thinking block is bound to the system prompt, the tools and the messages before it."""
    for index, message in enumerate(body["messages"]):
        for block in message["content"] if isinstance(message["content"], list) else ():
            before = {**body, "messages": body["messages"][:index]}
            if block["type"] == "thinking" and block["signature"] != signature(before):
                raise Refused(
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                )


def _aws_event(event):
    """One frame of Amazon's event stream."""
    headers = b""
    for name, value in {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}.items():
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
