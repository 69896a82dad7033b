"""Which certificates the proxy trusts, and what to say when a connection fails."""

import logging
import os
import ssl

import truststore

from raypruner.support.errors import summary

logger = logging.getLogger(__name__)
# An agent that trusts a company's certificate through one of these must still get through with the proxy in between.
_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)


def trusted_certificates() -> ssl.SSLContext:
    """Trust the system's certificates, and those that the environment names."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in filter(os.environ.get, _VARIABLES):
        try:
            context.load_verify_locations(**{"capath" if name.endswith("DIR") else "cafile": os.environ[name]})
        except OSError as error:
            logger.warning("%s is ignored: %s", name, summary(error))
    return context


def describe_failure(error: BaseException) -> str:
    """Name the cause of a failed connection. httpx's own message is left out, since it may quote a header."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", None) or summary(cause)
            return f"its TLS certificate was refused: {reason}; SSL_CERT_FILE names further authorities to trust"
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError):
            return f"TLS failed: {summary(cause)}"
        if isinstance(cause, OSError) and cause.strerror and not isinstance(cause, ssl.SSLError):
            return f"{type(error).__name__}: {cause.strerror}"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
