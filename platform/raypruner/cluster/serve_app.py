"""The Ray Serve app: gateways in front of workers."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica
from ray.serve.config import RequestRouterConfig

from raypruner.cluster.backbone_group import start_backbone
from raypruner.cluster.resources import COORDINATOR_CPUS, Placement, place
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.gateway import Gateway, Launch
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.workers.worker import Result, Worker
from raypruner.support.settings import parse_settings

_ROUTER: Any = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
_BY_RUN = RequestRouterConfig(request_router_class=_ROUTER)
# The gateways keep the limits themselves, so that they can say why. Serve's own must never be the ones that bite.
_OPTIONS: dict[str, Any] = {"max_ongoing_requests": 100_000, "max_constructor_retry_count": 1}


def _listen_on_the_node_address() -> None:
    """Once its constructor returns, a replica opens a gRPC port on every interface. Ray has no setting for it."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)


@serve.deployment(name="Worker", request_router_config=_BY_RUN, health_check_period_s=2, **_OPTIONS)
class WorkerReplica(Worker):
    def __init__(self, launch: Launch, placement: Placement) -> None:
        placement.use_threads()
        _listen_on_the_node_address()
        settings = launch.settings
        start = partial(
            start_backbone,
            sharding=settings.sharding,
            placement=placement,
            cache_mb=settings.prefix_cache_mb,
            ray_group=ray.util.get_current_placement_group(),
        )
        super().__init__(launch.head, settings, start, placement.use_threads)

    async def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if error := (await self.ready()).error:
            raise RuntimeError(error)


class _RemoteWorker:
    """This stands in for a `Worker` in another replica. A caller that stops waiting stops the work too."""

    def __init__(self, handle: Any, run: str) -> None:
        self._handle, self._run = handle, run

    def __getattr__(self, method: str) -> Callable[..., Any]:
        async def call(*arguments: Any) -> Result:
            response = self._send(arguments, method_name=method)
            try:
                return await response
            except asyncio.CancelledError:
                response.cancel()
                raise

        return call

    async def generate(self, *arguments: Any) -> AsyncGenerator[Result]:
        events = self._send(arguments, method_name="generate", stream=True)
        try:
            async for event in events:
                yield event
        finally:
            events.cancel()

    def _send(self, arguments: tuple[Any, ...], **options: Any) -> Any:
        # A call inherits the id of the HTTP request from the context, and of several waiting calls with one id
        # the router serves only one. In an empty context each call gets an id of its own.
        return contextvars.Context().run(self._handle.options(session_id=self._run, **options).remote, *arguments)


@serve.deployment(name="Gateway", health_check_period_s=2, **_OPTIONS)
@serve.ingress()
class GatewayReplica:
    def __init__(self, launch: Launch, workers: Any) -> None:
        _listen_on_the_node_address()
        self._gateway = Gateway(launch, partial(_RemoteWorker, workers))

    def __serve_build_asgi_app__(self) -> Any:
        return build_api(self._gateway)


def build(arguments: dict[str, Any]) -> serve.Application:
    """Build the app from the arguments of `serve run` or of a Serve config."""
    settings = parse_settings(ServeSettings, arguments)
    return application(Launch(settings, NamedHead.load(settings)))


def application(launch: Launch) -> serve.Application:
    settings = launch.settings
    keys, ranks = "replicas, cpus, gpus, sharding.ranks", settings.sharding.ranks
    placement = place(keys, settings.replicas, settings.cpus, settings.gpus, settings.wait_s, ranks)
    options: dict[str, Any] = {"num_replicas": placement.workers, "ray_actor_options": placement.actor_options()}
    if ranks > 1:
        options["placement_group_bundles"] = placement.bundles()
    workers = WorkerReplica.options(**options).bind(launch, placement)  # type: ignore[attr-defined]
    # A SQLite store is a file on one machine, so its gateways all run on the head node.
    near_the_store = {} if settings.store.is_redis() else {"node:__internal_head__": COORDINATOR_CPUS}
    options = {"num_replicas": settings.gateways, "ray_actor_options": {"num_cpus": 0, "resources": near_the_store}}
    return GatewayReplica.options(**options).bind(launch, workers)  # type: ignore[attr-defined]
