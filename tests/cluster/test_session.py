"""The places where a local cluster relies on Ray's internals."""

import sys

import pytest

from raypruner.cluster import local
from raypruner.support.processes import free_port
from services import run

pytestmark = pytest.mark.slow
IMPORTS_RAY_FIRST = """
import ray
from raypruner.cluster.session import ray_session
with ray_session():
    print("node at", ray.util.get_node_ip_address())
"""


def test_a_private_cluster_stays_on_loopback_when_ray_was_imported_first():
    assert "node at 127.0.0.1" in run(sys.executable, "-c", IMPORTS_RAY_FIRST, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")


def test_down_removes_the_address_that_a_later_ray_init_would_wait_for():
    from ray._private.utils import read_ray_address

    try:
        assert local.up(free_port(), free_port()).address_for_clients == read_ray_address()
    finally:
        local.down()
    assert read_ray_address() is None
