"""Where the proxy keeps originals as files."""

from pathlib import Path

from raypruner.proxy.store import StoreSettings
from raypruner.support.storage import user_folder


def originals_folder(store: StoreSettings) -> Path:
    """The folder lies beside a SQLite store, and in the user's own folder for Redis."""
    return (user_folder() / "serving" if store.is_redis() else store.path().parent) / "originals"
