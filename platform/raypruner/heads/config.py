"""The settings of a head, and the kinds of head that there are."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from raypruner.support.errors import UserError, require

if TYPE_CHECKING:
    from raypruner.backbone.engine import Engine
    from raypruner.heads.saved_head import SavedHead
    from raypruner.heads.scorer import Scorer


class HeadClass(Protocol):
    """The class methods that a kind of head provides. A kind that reads a backbone inherits them from `Network`."""

    def check(self, saved: "SavedHead") -> int | None:
        """Raise ValueError if the weights do not fit the config. Return the width of backbone that they need."""

    def scorer(self, saved: "SavedHead", engine: "Engine | None") -> "Scorer":
        """Without an engine, a head that needs one can score the readings of others, but make none."""


@dataclass(frozen=True)
class HeadKind:
    head_class: str
    """The `module:Class`, which is imported on first use, since it may need torch."""
    per_line: bool
    """Whether it learns from a row of features and cues for each line, and not from tokens."""


KINDS = {
    "token": HeadKind("raypruner.heads.token_head:Head", per_line=False),
    "line": HeadKind("raypruner.heads.line_head:LineHead", per_line=True),
}


@dataclass(frozen=True)
class HeadConfig:
    dropout: float = 0.4
    length_embedding: bool = True
    threshold: float = 0.5
    recall: float | None = None
    """If set, the head's default is the threshold that kept this share of the needed validation lines."""
    code_margin: float = 1
    """See `Calibration`. Agents come back to code many turns later, which labels of the next turn do not show."""
    kind: str = "token"
    """A key of `KINDS`. The default is the paper's head, which ignores the remaining settings."""
    folds: int = 1
    size: int = 48
    projection: int = 32
    rounds: int = 2
    weigh_length: bool = True
    """See `LineHead.scores`."""

    def __post_init__(self) -> None:
        require(self.kind in KINDS, f"kind must be one of {', '.join(KINDS)}")
        require(0 <= self.dropout < 1, "dropout must be at least 0 and under 1")
        require(0 <= self.threshold <= 1, "threshold must be between 0 and 1")
        require(self.recall is None or 0 < self.recall < 1, "recall must be above 0 and under 1")
        require(self.code_margin >= 1, "code_margin must be at least 1")
        require(self.folds == 1 or self.per_line, "folds needs kind=line")
        for name, most in (("folds", 20), ("size", 1024), ("projection", 1024), ("rounds", 8)):
            require(1 <= getattr(self, name) <= most, f"{name} must be from 1 to {most}")

    @property
    def per_line(self) -> bool:
        return KINDS[self.kind].per_line

    def head_class(self) -> Any:
        """Import this kind's `HeadClass`."""
        try:
            return resolve_name(KINDS[self.kind].head_class)
        except ModuleNotFoundError as error:
            raise UserError(f"--head: a {self.kind} head needs {error.name}; install raypruner[train]") from None
