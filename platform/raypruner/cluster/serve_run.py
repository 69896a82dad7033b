"""`raypruner serve` on Ray Serve."""

import contextlib
import logging
import os
from collections.abc import Iterator

from raypruner.cluster import local, serve_middleware
from raypruner.cluster.session import ray_session
from raypruner.proxy.gateway import Launch
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import open_store
from raypruner.proxy.workers.heads import NamedHead
from raypruner.support.errors import UserError

_APP_NAME = "raypruner"
_QUIET = {"log_level": "WARNING", "enable_access_log": False}


@contextlib.contextmanager
def hosted_on_ray(settings: ServeSettings, host: str, port: int) -> Iterator[None]:
    launch = Launch(settings, NamedHead.load(settings))
    open_store(settings.store)  # fails now if it cannot
    # By default Ray's processes give way to all others, and an agent's own build would then hold up its requests.
    os.environ.setdefault("RAY_worker_niceness", "0")
    # A cluster has one Serve port, so a second endpoint on this machine gets a cluster of its own.
    joins = bool(local.running()) and not _cluster_is_serving()
    with ray_session(join_local=joins, log_to_driver=True):
        from ray import serve

        from raypruner.cluster.serve_app import application

        app = application(launch)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        controller = {"runtime_env": {"env_vars": serve_middleware.ENVIRONMENT}}
        try:
            serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET, controller_options=controller)
            try:
                serve.run(app, name=_APP_NAME, logging_config=_QUIET)
            except RuntimeError as error:  # its message ends with the replica's own error
                raise UserError(f"the endpoint did not start: {str(error).strip().splitlines()[-1]}") from None
            yield
        finally:
            # A supervisor may be ending Ray's processes at the same moment.
            os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
            if joins and serve.status().applications.keys() <= {_APP_NAME}:
                serve.shutdown()  # which frees the port
            else:
                serve.delete(_APP_NAME, _blocking=False)


def _cluster_is_serving() -> bool:
    with ray_session():
        from ray import serve

        return bool(serve.status().proxies)
