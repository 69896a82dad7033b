"""Connecting this process to Ray."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import raypruner
from raypruner.cluster.local import LOOPBACK, local_cluster_environment, local_cpus, running
from raypruner.support.environment import USER_HOME
from raypruner.support.errors import UserError, redact, require_extra, summary
from raypruner.support.processes import with_variables


@contextmanager
def ray_session(join_local: bool = True, log_to_driver: bool = False) -> Iterator[None]:
    """Use the cluster at RAY_ADDRESS (as in a job), else that of `raypruner up`, else a private one for this block."""
    require_extra("ray")
    address = os.environ.get("RAY_ADDRESS")
    if address and address.startswith("http"):
        raise UserError(f"RAY_ADDRESS: {redact(address)} is a dashboard; use `ray job submit`, or unset it to run here")
    is_local = not address or USER_HOME in os.environ
    if not address and join_local and (cluster := running()):
        address = cluster.address
    if is_local:
        os.environ.update(LOOPBACK)

    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        yield
        return
    if is_local:
        ray_constants.ENABLE_RAY_CLUSTER = False  # Ray reads LOOPBACK only on import, which may be past
    options: dict[str, Any] = {"log_to_driver": log_to_driver, "logging_level": logging.ERROR}
    if address:
        # The cluster may lack the package, or hold another version of it.
        code = {"py_modules": [str(Path(raypruner.__file__).parent)]}
        try:
            with _quiet_core():
                ray.init(address, runtime_env=code, **options)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"RAY_ADDRESS: cannot join {redact(address)}: {summary(error)}") from None
    else:
        with with_variables(local_cluster_environment()), _quiet_core():
            ray.init("local", num_cpus=local_cpus(), include_dashboard=False, _node_ip_address="127.0.0.1", **options)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _quiet_core() -> Iterator[None]:
    """Ray Data's own actors set off a false alarm about restarts in Ray's core. Turning it down is announced too."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    standard_error = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
