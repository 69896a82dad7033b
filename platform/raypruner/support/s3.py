"""Moved to support/storage.py."""

from raypruner.support.storage import PARALLEL_REQUESTS, S3Path

__all__ = ["PARALLEL_REQUESTS", "S3Path"]
