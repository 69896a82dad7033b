"""Cues describe each line without a model: its shape, and its overlap with what the agent wrote."""

# Raise it when a change gives any line other cues; a head records the version that it was trained with.
CUES_VERSION = 1
