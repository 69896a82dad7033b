"""`raypruner serve`: host the app until interrupted."""

import logging
import signal

from raypruner.cluster.processes import require_free_port
from raypruner.cluster.session import ray_session
from raypruner.console import say
from raypruner.errors import UserError
from raypruner.serving.settings import ServeSettings

_APP_NAME = "raypruner"


def serve_until_interrupted(settings: ServeSettings, port: int) -> None:
    require_free_port(port, "--port")
    head = settings.saved_head()
    # A cluster has one Serve port, so a cluster of its own lets several endpoints run side by side.
    with ray_session(join_local=False):
        from ray import serve

        from raypruner.serving.app import application

        for ending in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
            signal.signal(ending, signal.default_int_handler)
        app = application(head, settings)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config=quiet)
        try:
            try:
                serve.run(app, name=_APP_NAME, logging_config=quiet)
            except RuntimeError as error:  # its message ends with the replica's own error
                raise UserError(f"the endpoint did not start: {str(error).strip().splitlines()[-1]}") from None
            say(f"ready: POST http://127.0.0.1:{port}/prune")
            signal.pause()
        except KeyboardInterrupt:
            say("stopping")
        finally:
            serve.delete(_APP_NAME, _blocking=False)
