"""Other pruners, behind the same interface as a head."""

from pkgutil import resolve_name
from typing import Literal

from raypruner.baselines.settings import BaselineSettings
from raypruner.heads.scorer import Scorer

BaselineName = Literal[
    "none", "truncation", "llmlingua2", "selective_context", "rag", "rerank",
    "self_prune", "longcodezip", "swe_pruner",
]  # fmt: skip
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
NEEDS_FOCUS = ("rag", "rerank", "self_prune", "longcodezip", "swe_pruner")


def usual_name(name: str) -> str:
    """The authors' code calls the paper's `rag` baseline `rerank`."""
    return "rag" if name == "rerank" else name


def load_baseline(name: str, settings: BaselineSettings) -> Scorer:
    name = usual_name(name)
    return resolve_name(f"{__name__}." + _CLASSES.get(name, f"{name}:Baseline"))(getattr(settings, name, None))
