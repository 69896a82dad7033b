"""Where the proxy keeps originals as files."""

from pathlib import Path

from raypruner.proxy.store import StoreSettings
from raypruner.pruning.originals import Originals


def originals_folder(store: StoreSettings) -> Path:
    return Originals().folder
