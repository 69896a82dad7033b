"""Reading an agent's own configuration. Nothing here writes to it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from raypruner.launch.command import CannotProxy


def read_config(path: Path, parse: Callable[[str], object]) -> dict[str, Any]:
    """A file that cannot be read may name a base URL, and a credential must not go to any other."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return table(parse(text)) if text.strip() else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise CannotProxy(f"{path} could not be read ({type(error).__name__})") from None


def table(value: object, *keys: str) -> dict[str, Any]:
    """Return the mapping under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
