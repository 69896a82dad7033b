"""Pruning inside the process of someone who builds an agent."""
