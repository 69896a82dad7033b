"""Other pruners, behind the same interface as a head."""

from pkgutil import resolve_name
from typing import Literal

from raypruner.baselines.settings import BaselineSettings
from raypruner.heads.scorer import Scorer

BaselineName = Literal[
    "none", "truncation", "llmlingua2", "selective_context", "rag", "self_prune", "longcodezip", "swe_pruner"
]
# A baseline that is not listed here is the class `Baseline` in a module of its own name.
_CLASSES = {
    "none": "base:NoPruning",
    "truncation": "base:Truncator",
    "selective_context": "pretrained:SelectiveContextScorer",
    "longcodezip": "pretrained:LongCodeZipScorer",
    "rag": "pretrained:Reranker",
    "llmlingua2": "pretrained:LlmLingua2Scorer",
    "self_prune": "remote:SelfPruner",
    "swe_pruner": "remote:SwePrunerService",
}
NEEDS_FOCUS = ("rag", "self_prune", "longcodezip", "swe_pruner")


def load_baseline(name: BaselineName, settings: BaselineSettings) -> Scorer:
    return resolve_name(f"{__name__}." + _CLASSES.get(name, f"{name}:Baseline"))(getattr(settings, name, None))
