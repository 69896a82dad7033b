"""The little that selection needs to know of a step."""

import hashlib
import re
from collections import Counter
from typing import NamedTuple

from raypruner.labelling.settings import LabelSettings
from raypruner.logs.entries import Entry
from raypruner.logs.kinds import kind_of
from raypruner.logs.step import Step
from raypruner.logs.task import task_statement

_SUFFIXES = {
    "python": "py pyi pyx ipynb", "java": "java", "kotlin": "kt kts", "scala": "scala", "go": "go", "rust": "rs",
    "javascript": "js jsx mjs cjs ts tsx vue", "c": "c h cc cpp cxx hpp cu", "csharp": "cs", "ruby": "rb", "php": "php",
    "swift": "swift", "shell": "sh bash", "sql": "sql", "web": "html css scss", "prose": "md rst txt tex",
    "settings": "json yaml yml toml xml ini cfg",
}  # fmt: skip
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SUFFIX = re.compile(r"\.([a-z]{1,5})\b(?![(.])")


class Candidate(NamedTuple):
    digest: bytes
    repo: str
    language: str
    kind: str
    lines: int
    position: int
    """Of the output, among the run's messages."""


def reason_to_leave_out(step: Step, settings: LabelSettings) -> str | None:
    if len(step.output) < settings.min_chars:
        return f"under min_chars ({settings.min_chars:,})"
    if len(step.output) > settings.max_chars:
        return f"over max_chars ({settings.max_chars:,})"
    if "\n" not in step.output[:-1]:
        return "one line, which is never pruned"
    return "the agent wrote nothing after it" if step.reply is None else None


def digest_of(step: Step) -> bytes:
    """The same output can matter in another way for another task, so that is no duplicate."""
    content = "\0".join([task_statement(step), step.call.name, step.call.argument_text(), step.output])
    return hashlib.sha256(content.encode(errors="surrogatepass")).digest()[:16]


def candidate_of(entry: Entry) -> Candidate:
    step = entry.step
    language = _language(step.call.argument_text()) or _language(step.output) or ""
    lines = step.output.count("\n") + 1
    return Candidate(digest_of(step), entry.run.repo or "", language, kind_of(step), lines, entry.index)


def _language(text: str) -> str | None:
    """That of most of the files that the text names."""
    counts = Counter(_LANGUAGES[suffix] for suffix in _SUFFIX.findall(text[:2000]) if suffix in _LANGUAGES)
    return max(counts, key=counts.__getitem__, default=None)
