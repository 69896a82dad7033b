"""`raypruner serve`: host the app until interrupted."""

import logging
import os
import signal
import socket

from raypruner.cluster import serve_middleware as ray_proxy
from raypruner.cluster.session import ray_session
from raypruner.proxy.access import Access
from raypruner.proxy.gateway import Launch
from raypruner.proxy.heads import NamedHead
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import open_store
from raypruner.support.console import say
from raypruner.support.errors import UserError

_APP_NAME = "raypruner"


def serve_until_interrupted(settings: ServeSettings, host: str, port: int) -> None:
    Access.from_environment().require_key_for(host)
    _require_free_address(host, port)
    launch = Launch(settings, NamedHead.load(settings))
    open_store(settings.store)  # fails now if it cannot
    # By default Ray's processes give way to all others, and an agent's own build would then hold up its requests.
    for name, value in {"RAY_worker_niceness": "0", **ray_proxy.ENVIRONMENT}.items():
        os.environ.setdefault(name, value)
    # A cluster has one Serve port, so a cluster of its own lets several endpoints run side by side.
    with ray_session(join_local=False):
        from ray import serve

        from raypruner.cluster.serve_app import application

        for ending in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
            signal.signal(ending, signal.default_int_handler)
        app = application(launch)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        try:
            try:
                serve.run(app, name=_APP_NAME, logging_config=quiet)
            except RuntimeError as error:  # its message ends with the replica's own error
                raise UserError(f"the endpoint did not start: {str(error).strip().splitlines()[-1]}") from None
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            say(
                f"ready: POST {url}/prune"
                + (f", and {url} stands for {settings.upstream}" if settings.upstream else "")
            )
            signal.pause()
        except KeyboardInterrupt:
            say("stopping")
        finally:
            # A supervisor may be ending Ray's processes at the same moment.
            os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
            serve.delete(_APP_NAME, _blocking=False)


def _require_free_address(host: str, port: int) -> None:
    for option, tried in (("--host", 0), ("--port", port)):
        try:
            socket.create_server((host, tried), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except (OSError, OverflowError) as error:
            raise UserError(f"{option}: cannot listen on {host} port {port} ({error}); choose another") from None
