"""The HTTP side of a gateway: admission, the routes, and hosting them in one process."""
