"""Other pruners, behind the same interface as a head."""

from importlib import import_module
from typing import Literal

from raypruner.baselines.settings import BaselineSettings
from raypruner.heads.scorer import Scorer

BaselineName = Literal[
    "none", "truncation", "llmlingua2", "selective_context", "rag", "self_prune", "longcodezip", "swe_pruner"
]
NEEDS_FOCUS = ("rag", "self_prune", "longcodezip", "swe_pruner")


def load_baseline(name: BaselineName, settings: BaselineSettings) -> Scorer:
    return import_module(f"{__name__}.{name}").Baseline(getattr(settings, name, None))
