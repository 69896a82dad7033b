"""The model's API: which one a request goes to, and passing the request and its answer on."""

from raypruner.proxy.upstream.client import Stream, Upstream, hold, relay

__all__ = ["Stream", "Upstream", "hold", "relay"]
