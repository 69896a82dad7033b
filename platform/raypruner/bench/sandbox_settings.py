"""Which sandbox the model's commands run in. The bare host is not among the choices."""

import shutil
import subprocess
from typing import Literal, Self

from raypruner.support.errors import UserError
from raypruner.support.settings import Settings

_PROBES = {"docker": ["docker", "info"], "bubblewrap": ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]}


class SandboxSettings(Settings):
    kind: Literal["auto", "docker", "bubblewrap"] = "auto"
    image: str = "python:3.12-slim"
    """For the QA benchmarks on Docker. SWE-bench has an image for each task."""
    repos: str = "https://github.com"
    """A URL or folder under which `OWNER/NAME` can be cloned."""

    def settled(self) -> Self:
        """With the first kind that works on this machine in place of `auto`."""
        if self.kind != "auto":
            return self
        for kind, probe in _PROBES.items():
            if shutil.which(probe[0]) and not subprocess.run(probe, capture_output=True).returncode:
                return self.model_copy(update={"kind": kind})
        raise UserError("sandbox.kind: neither Docker nor bubblewrap works here; start the one or install the other")
