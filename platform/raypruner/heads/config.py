"""The settings of a head, and the kinds of head that there are."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from raypruner.support.errors import UserError, require, summary

if TYPE_CHECKING:
    from raypruner.backbone.engine import Engine
    from raypruner.heads.saved_head import SavedHead
    from raypruner.heads.scorer import Scorer


class HeadClass(Protocol):
    """The class methods that a kind of head provides. A kind that reads a backbone inherits them from `Network`.

    For training, a `per_line` kind also has `cues(step)`, and one without a backbone has `network()`.
    """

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
    reads_backbone: bool = True
    format_version: int = 1
    """The oldest format that can hold such a head, so that an older raypruner refuses it by name."""


KINDS = {
    "token": HeadKind("raypruner.heads.token_head:Head", per_line=False),
    "line": HeadKind("raypruner.heads.line_head:LineHead", per_line=True),
    "light": HeadKind("raypruner.heads.light.scorer:LightHead", per_line=True, reads_backbone=False, format_version=2),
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
    """Whether a long line must be likelier to be needed than a short one, to get the same score."""
    quote_weight: float = 0
    """For a light head: how much more a line is worth if the agent will quote or edit it, where a needed line is 1."""
    temperature: float = 1
    """For a light head: its logits are divided by this, since it is less sure on projects that it has not seen."""
    marker_chars: float = 0
    """For a light head: what a gap costs. More gives fewer and longer gaps."""

    def __post_init__(self) -> None:
        require(self.kind in KINDS, f"kind must be one of {', '.join(KINDS)}")
        require(0 <= self.dropout < 1, "dropout must be at least 0 and under 1")
        require(0 <= self.threshold <= 1, "threshold must be between 0 and 1")
        require(self.recall is None or 0 < self.recall < 1, "recall must be above 0 and under 1")
        require(self.temperature > 0, "temperature must be above 0")
        require(self.code_margin >= 1, "code_margin must be at least 1")
        require(self.folds == 1 or self.per_line, "folds needs kind=line or kind=light")
        for name in ("quote_weight", "marker_chars"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        for name, most in (("folds", 20), ("size", 1024), ("projection", 1024), ("rounds", 8)):
            require(1 <= getattr(self, name) <= most, f"{name} must be from 1 to {most}")

    @property
    def per_line(self) -> bool:
        return KINDS[self.kind].per_line

    @property
    def reads_backbone(self) -> bool:
        return KINDS[self.kind].reads_backbone

    def head_class(self) -> Any:
        """Import this kind's `HeadClass`."""
        try:
            return resolve_name(KINDS[self.kind].head_class)
        except ModuleNotFoundError as error:
            raise UserError(f"--head: a {self.kind} head: {summary(error)}") from None
