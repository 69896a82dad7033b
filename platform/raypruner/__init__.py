"""Prune the tool output of coding agents with a small head on a frozen LLM."""

__version__ = "0.1.0"
