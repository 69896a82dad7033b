"""What the server and its clients agree on."""

import ipaddress

DEFAULT_URL = "http://127.0.0.1:8000"
URL_VARIABLE = "RAYPRUNER_URL"
KEY_VARIABLE = "RAYPRUNER_API_KEY"
ADMIN_KEY_VARIABLE = "RAYPRUNER_ADMIN_KEY"
KEY_HEADER = "x-raypruner-key"


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address((host or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
