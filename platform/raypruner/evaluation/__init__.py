"""Measures of a pruner."""
