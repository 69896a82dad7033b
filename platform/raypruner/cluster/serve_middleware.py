"""Two repairs to the answers of Ray Serve's HTTP proxy. That proxy imports this module, so it stays light."""

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ENVIRONMENT = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middlewares"}


def middlewares() -> list[Middleware]:
    return [Middleware(_Repairs)]


class _Repairs:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def repair_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                names = [name for name, _ in message["headers"]]
                if names.count(b"x-request-id") > 1:  # Ray has put its own after the upstream's
                    message["headers"].pop()
                # While the app starts or stops, Ray knows no route. An agent would give up on a 404.
                if message["status"] == 404 and b"x-raypruner-version" not in names:
                    message["status"] = 503
            await send(message)

        await self._app(scope, receive, repair_and_send)
