"""How much to keep, as a user states it."""

from dataclasses import dataclass

from raypruner.support.errors import require


@dataclass(frozen=True)
class Target:
    """At most one is set. With none, the pruner's default holds."""

    threshold: float | None = None
    """Lines that score above it stay. 0 keeps everything."""
    recall: float | None = None
    """The share of needed lines to keep, as measured when the head was trained."""
    budget: float | None = None
    """The share of each output's characters that may stay, markers counted. Guards can exceed it."""

    def __post_init__(self) -> None:
        given = [name for name, value in vars(self).items() if value is not None]
        require(len(given) <= 1, f"give only one of {' and '.join(given)}")
        require(self.threshold is None or 0 <= self.threshold <= 1, "threshold must be between 0 and 1")
        for name in ("recall", "budget"):
            require(name not in given or 0 < getattr(self, name) <= 1, f"{name} must be above 0 and at most 1")


DEFAULT = Target()
