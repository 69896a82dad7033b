"""Heads: their kinds, their cues, their format and their inference."""
