"""The Ray Serve entry point: `serve run serve.app:build head=REF`."""

from raypruner.cluster.serve_app import build

__all__ = ["build"]
