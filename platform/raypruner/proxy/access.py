"""Access decides who may call, and tells callers apart. It keeps keys and credentials only as hashes."""

import hmac
import os
from dataclasses import dataclass, field
from typing import Self

from fastapi import HTTPException
from starlette.requests import HTTPConnection

from raypruner.support.addresses import ADMIN_KEY_VARIABLE, KEY_HEADER, KEY_VARIABLE, is_loopback
from raypruner.support.digest import digest
from raypruner.support.errors import UserError

# Agents put the key of their model's API in one of these.
CREDENTIAL_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
# A reverse proxy on this machine adds one of these.
_RELAY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")


@dataclass(frozen=True)
class Access:
    key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        keys = (os.environ.get(name, "").strip() for name in (KEY_VARIABLE, ADMIN_KEY_VARIABLE))
        return cls(*(digest(key) if key else None for key in keys))

    def require_key_for(self, host: str) -> None:
        if not (self.key or is_loopback(host)):
            raise UserError(f"--host: {host} can be reached from other machines, so set {KEY_VARIABLE}")

    def check(self, http: HTTPConnection) -> None:
        if self.key:
            if not self._presents(http, self.key, self.admin_key):
                raise HTTPException(401, f"give the server's API key in the header {KEY_HEADER}")
        # Checked here too, since a Serve config chooses the address by itself.
        elif not _is_on_loopback(http):
            raise HTTPException(403, f"without {KEY_VARIABLE}, the server answers only on localhost")
        elif "origin" in http.headers or http.headers.get("sec-fetch-site", "none") != "none":
            raise HTTPException(403, f"without {KEY_VARIABLE}, the server answers no web page")

    def check_admin(self, http: HTTPConnection) -> None:
        """Every agent has the API key, and none of them should change the head of all."""
        if (self.key or self.admin_key) and not self._presents(http, self.admin_key):
            raise HTTPException(403, f"this needs the server's {ADMIN_KEY_VARIABLE} in the header {KEY_HEADER}")

    def is_local(self, http: HTTPConnection) -> bool:
        """Return whether the caller is on this machine, and so can read its files."""
        relayed = any(name in http.headers for name in _RELAY_HEADERS)
        return _is_on_loopback(http) and not relayed

    def is_ours(self, header_value: str) -> bool:
        return _matches(header_value, self.key, self.admin_key)

    def caller(self, http: HTTPConnection) -> str:
        """Return a hash of the credential, whichever header holds it. All who give none are one caller."""
        return digest("caller", next(iter(self.credentials(http).values()), ""))

    def credentials(self, http: HTTPConnection) -> dict[str, str]:
        """Return the caller's keys for its model's API, by header."""
        values = {name: http.headers.get(name, "") for name in CREDENTIAL_HEADERS}
        return {name: _secret(value) for name, value in values.items() if _secret(value) and not self.is_ours(value)}

    def _presents(self, http: HTTPConnection, *keys: str | None) -> bool:
        return any(_matches(http.headers.get(name, ""), *keys) for name in (KEY_HEADER, *CREDENTIAL_HEADERS))


def _is_on_loopback(http: HTTPConnection) -> bool:
    return bool(http.client and is_loopback(http.client.host) and is_loopback(http.url.hostname))


def _secret(header_value: str) -> str:
    scheme, _, rest = header_value.partition(" ")
    return (rest if scheme.lower() == "bearer" else header_value).strip()


def _matches(header_value: str, *keys: str | None) -> bool:
    return any(key and hmac.compare_digest(digest(_secret(header_value)), key) for key in keys)
