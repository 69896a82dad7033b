"""Originals as private files, which an agent can read from a sandbox that has no key and no network."""

import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from raypruner.support.digest import digest
from raypruner.support.storage import make_private, user_folder, write_private

_FOLDER = "originals"


@dataclass(frozen=True)
class Originals:
    folder: Path = field(default_factory=lambda: user_folder() / _FOLDER)
    writes: bool = True

    @classmethod
    def pretended(cls) -> Self:
        """These write nothing. `replay` uses them to give notes their real length."""
        return cls(Path("/home/user/.local/state/raypruner", _FOLDER), writes=False)

    def path_of(self, text: str) -> Path:
        return self.folder / f"{digest(text)[:12]}.txt"

    def save(self, text: str) -> bool:
        """Return whether the file is there. One that was there already counts as used."""
        if not self.writes:
            return True
        with contextlib.suppress(OSError):
            os.utime(self.path_of(text))
            return True
        try:
            make_private(self.folder)
            write_private(self.path_of(text), text.encode(errors="backslashreplace"))
        except OSError:
            return False
        return True

    def is_named_in(self, text: str) -> bool:
        return f"{self.folder.parent.name}/{self.folder.name}" in text.replace("\\", "/")

    def expire(self, max_days: float, max_mb: float) -> None:
        """Remove the files that were used least recently. A run that comes back writes its own again."""
        oldest, room = time.time() - 86400 * max_days, max_mb * 2**20
        with contextlib.suppress(FileNotFoundError):  # another process is at it too
            files = [(path.stat(), path) for path in self.folder.glob("?" * 12 + ".txt")]
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                room -= status.st_size
                if room < 0 or status.st_mtime < oldest:
                    path.unlink()
