"""The scoring side of the server: the served heads, the workers that run them, and their queues."""
