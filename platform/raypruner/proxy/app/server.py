"""The whole server in one process, on uvicorn."""

import ctypes
import errno
import gc
import platform
import socket

import uvicorn
from starlette.types import ASGIApp

from raypruner.proxy.access import Access
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.gateway import Gateway, Launch
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.workers.worker import Worker
from raypruner.support.errors import UserError

# These are glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 2**20, -3: 2**20, -8: 1}


def local_app(settings: ServeSettings, access: Access | None = None) -> ASGIApp:
    """Build the app around one worker. The keys come from the environment unless `access` is given."""
    launch = Launch(settings, NamedHead.load(settings), access or Access.from_environment())
    if not launch.head.saved.backbone:  # a backbone is faster where its large buffers are reused
        _give_freed_memory_back()
    worker = Worker(launch.head, settings)
    return build_api(Gateway(launch, lambda run: worker))


def _give_freed_memory_back() -> None:
    """By default glibc keeps a heap for each thread at its largest size, which adds about 60 MB to this server."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        no_such_host = isinstance(error, socket.gaierror) or getattr(error, "errno", 0) == errno.EADDRNOTAVAIL
        option = "--host" if no_such_host else "--port"
        raise UserError(f"{option}: cannot listen on {host} port {port} ({error}); choose another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small chunk of an answer waits 40 ms
    return listener


def http_server(app: ASGIApp) -> uvicorn.Server:
    gc.freeze()  # or a request would now and then wait while the collector walks all that was loaded at the start
    # Idle connections outlast those of the SDKs, so that no agent sends on one that is closing.
    # X-Forwarded-For is not believed: the caller's address decides whether it needs a key.
    config = uvicorn.Config(
        app,
        lifespan="on",
        log_level="warning",
        proxy_headers=False,
        timeout_keep_alive=600,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
