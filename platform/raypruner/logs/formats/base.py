"""What the readers share."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from raypruner.logs.chat import Item, objects
from raypruner.logs.run import Run


@dataclass(frozen=True)
class DocumentFormat:
    """One JSON object holds a whole run. `name_of` gives None for an object of another format."""

    name_of: Callable[[Item], str | None]
    runs: Callable[[Item], Iterator[Run]]


@dataclass(frozen=True)
class EventFormat:
    """Each JSON object is one event of a run."""

    name_of: Callable[[Item], str | None]
    runs: Callable[[Sequence[Item]], Iterator[Run]]


def listed(value: Any) -> list[Item]:
    """Return the objects of a list, which a table may hold as JSON text."""
    try:
        return objects(json.loads(value) if isinstance(value, str) and value.startswith("[") else value)
    except (ValueError, RecursionError):
        return []


def last_folder(path: Any) -> str | None:
    """Return a working folder's or a git URL's last part, which stands for the repository."""
    parts = re.findall(r"[^/\\:]+", path) if isinstance(path, str) else []
    return parts[-1].removesuffix(".git") if parts else None


def call_item(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    return {"id": call_id, "name": name, "arguments": arguments}


def output_item(call_id: Any, content: Any) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": content}
