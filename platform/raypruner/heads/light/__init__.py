"""The light head reads no backbone. It scores lines from cues with a small network, which runs without torch."""
