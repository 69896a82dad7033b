"""Joins the cluster at argv[1] as another node. `ray start --address` refuses to while Ray is held to loopback."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from raypruner.cluster.local import local_cpus

ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=local_cpus(), **ports), head=False)
signal.pause()
