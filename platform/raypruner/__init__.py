"""Prune the tool output of coding agents, line by line."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """`prune_messages` is imported on first use, so that importing any other module stays quick."""
    if name == "prune_messages":
        return import_module("raypruner.library.messages").prune_messages
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
