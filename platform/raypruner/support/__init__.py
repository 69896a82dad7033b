"""Errors, settings, storage and the console: what every layer uses."""
