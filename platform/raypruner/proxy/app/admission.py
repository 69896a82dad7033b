"""Every request is first checked for its key and against the limit on open requests, and is counted."""

from fastapi import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from raypruner import __version__
from raypruner.proxy.bodies import error_response
from raypruner.proxy.forwarding import is_chat
from raypruner.proxy.gateway import Gateway


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app, self._gateway, self._open = app, gateway, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            # Over a socket an agent sends each output once, so it could never be pruned. On 426 Codex turns to HTTP.
            await WebSocket(scope, receive, send).send_denial_response(error_response(426, "use HTTP"))
        elif scope["type"] == "lifespan" or (scope["method"], scope["path"]) == ("GET", "/health"):
            await self._app(scope, receive, send)
        else:
            await self._admit(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = "prune" if scope["path"] == "/prune" else "chat" if is_chat(scope["method"], scope["path"]) else "other"

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._gateway.totals.add({f"requests/{route}/{message['status']}": 1})
                message["headers"] = [*message["headers"], (b"x-raypruner-version", __version__.encode())]
            await send(message)

        limit = self._gateway.settings.max_requests
        try:
            self._gateway.access.check(HTTPConnection(scope))
            if self._open >= limit and scope["path"] != "/metrics":
                raise HTTPException(503, f"{limit} requests are open already")
        except HTTPException as refusal:
            return await error_response(refusal.status_code, refusal.detail)(scope, receive, count_and_send)
        self._open += 1
        try:
            await self._app(scope, receive, count_and_send)
        finally:
            self._open -= 1
