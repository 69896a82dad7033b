"""The server as one ASGI app: its routes, its store, its workers and its upstreams."""
