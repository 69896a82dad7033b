"""Fitting a head to stored features."""
