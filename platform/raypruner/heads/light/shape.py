"""Cues that compare no texts: the form and place of each line, and the kind of step as a whole."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from raypruner.heads.light.recent import Recent, recency
from raypruner.heads.light.structure import Role, Structure
from raypruner.heads.light.texts import Text, call_text, hash_of
from raypruner.logs.kinds import kinds_of, starting_call
from raypruner.logs.protected import reason_to_protect
from raypruner.logs.step import Step

Columns = list[Any]
"""Each entry is one cue, with a number or a truth value for each line."""

SED_RANGE = re.compile(r"sed -n '?(\d{1,6}),(\d{1,6})p")


def _patterns(*patterns: str) -> list[re.Pattern[str]]:
    return list(map(re.compile, patterns))


_LINE_STARTS = _patterns(
    r"(?:import|from \S+ import|package|#include|use|using|require) |(?:\w+ )?\"[\w./-]+\"$",
    r"@\w|#\[|\[[A-Z]",
    r"(?:return|raise|throw|yield)\b",
    r"\}? ?(?:if|elif|else|for|foreach|while|try|except|catch|finally|with|switch|case|match)\b",
    r"\W+$",
    r"</?\w",
    r"File \"|at [\w.$]+ ?\(",
    r"[\w.@-]*/[\w./@-]+$",
    r"#{1,4} \w",
    r"(?:[-*]|\d+\.) ",
    r"\|",
    r"\"?[\w-]+\"?: ",
    r"(?:export|pub|public)\b",
    r"(?:export )?(?:type|const|var|let|static|mod) ",
    r"(?:it|test|describe)\(",
)
# This and the lists below are searched for in lower case.
_LINE_WORDS = _patterns(
    r"site-packages|/lib/python|node_modules",
    r"warn|deprecat",
    r"error|fail|exception|panic|fatal",
    r"test",
    r"pass|\bok\b|success|✓",
    r"assert|expect|require\.",
    r"https?://",
    r"exit|returncode",
)
_PATHS = _patterns(
    r"test|spec\b",
    r"\.(?:mdx?|txt|rst)\b",
    r"\.(?:json|ya?ml|toml|mod|xml|csproj)\b",
    r"lock|\.sum\b|node_modules|vendor|dist/|generated",
    r"skill|agents\.md|claude\.md|rules|memory|instructions",
    r"plan|specs?/|thoughts|research|design|todo|review",
    r"readme|changelog|docs/",
    r"\.(?:tsx|jsx|html|css|vue)\b",
    r"\.(?:log|out|output)\b",
)
_CALLS = _patterns(
    r"^(?:agent|task|taskoutput|skill|exitplanmode|askuser\w*) ",
    r"^(?:read|read_file|view|open) ",
    r"^(?:grep|glob) ",
    r"^(?:exec|exec_command|shell) ",
    r"^(?:web|mcp)",
    r"git (?:diff|show)|pr diff",
    r"git log",
    r"git status",
    r"git (?:commit|push|add|merge|rebase|checkout|switch|fetch|pull)",
    r"\bgh ",
    r"comments|reviews|issue view",
    r"checks|run view",
    r"sed -n",
    r"\bnl ",
    r"\bcat ",
    r"\| *head",
    r"\| *tail",
    r" -[abc] ?\d",
    r"\btest\b|pytest",
    r"lint|vet|clippy|tsc|build|check",
    r"\bhelp\b",
    r"python|node |jq ",
    r"--stat|--name-",
    r"curl|sqlite",
)
_INTENTS = _patterns(
    r"review|audit",
    r"\bfix|\bbug|fail|error",
    r"implement|\badd\b|creat|build",
    r"\bplan",
    r"explain|\bhow\b|\bwhy\b|\bwhat\b|\?",
    r"commit|push|\bpr\b|merge",
    r"\btests?\b",
    r"\bdocs?\b|readme|document",
    r"updat|chang|\bedit|replac|modif|rewrit",
    r"remov|delet|clean",
    r"exact|precise|re-?read",
    r"understand|explor|look|structure|pattern|context",
    r"verif|confirm|check",
    r"\bfull|whole|entire |\ball\b",
    r"refactor|renam|mov|simplif",
)
_KINDS = ("edit", "run", "diff", "search", "listing", "file", "other")
_PROTECTED = ("person", "instructions", "plan", "report", "ticket")
_EDIT_REFUSED = re.compile(r"tool_use_error|not been read|not found in|modified since|verification failed")
_FAILURE = re.compile(r"FAIL|[Ee]rror")
_NONZERO_EXIT = re.compile(r"code [1-9]|<returncode>[1-9]")
_DIGITS = re.compile(r"\d+")
_PHRASE = re.compile(r"\w+(?:[ .]\w+)*")
_FIRST_TOKEN = re.compile(r"\w+|\S{1,2}|$")


def scaled(counts: Any) -> np.ndarray:
    return np.log1p(np.asarray(counts, np.float32)) / 4


class Forms:
    """Each line with less and less of its detail. Lines of one form tend to be equally needed."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._without_digits = [_DIGITS.sub("0", text) for text in texts]
        self._punctuation = [_PHRASE.sub("a", text[:120])[:16] for text in texts]
        self._first_tokens = [_FIRST_TOKEN.findall(text[:40])[0] for text in texts]

    def cues(self) -> Columns:
        first_row: dict[str, int] = {}
        is_first = [first_row.setdefault(form, row) == row for row, form in enumerate(self._without_digits)]
        repeats = [scaled(_counts(forms) - 1) for forms in (self._without_digits, self._punctuation)]
        return [is_first, *repeats, _counts(self._first_tokens) / len(self._texts)]

    def hashes(self) -> np.ndarray:
        forms = zip(self._first_tokens, self._texts, self._punctuation, strict=True)
        terms = ((f"^{first}", f"${text[-2:]}", f"#{punctuation}") for first, text, punctuation in forms)
        return np.array([list(map(hash_of, line)) for line in terms], np.int32)


def _counts(forms: Sequence[str]) -> np.ndarray:
    counts = Counter(forms)
    return np.array([counts[form] for form in forms])


def line_cues(structure: Structure) -> Columns:
    layout, rows, texts = structure.layout, structure.rows, structure.texts
    defines, lowered = np.array([name is not None for name in layout.names]), [text.lower() for text in texts]
    subtree, place = structure.subtree_ends - rows, rows / len(rows)
    lengths = [list(map(len, structure.lines)), list(map(len, texts))]
    nesting = [layout.indents, 3 * structure.depths, subtree, subtree[layout.parents], rows - layout.parents]
    columns: Columns = [
        *map(scaled, (*lengths, *nesting, rows, rows[::-1], structure.opens_section.cumsum(), defines.cumsum())),
        *(np.sign(layout.indents - np.roll(layout.indents, shift)) for shift in (1, -1)),
        *(place, 2 * abs(place - 0.5), layout.numbers > 0, layout.blank, layout.prose, defines[layout.blocks]),
        *(structure.jumps, structure.closes, structure.opens_top_level, structure.opens_section),
        *(structure.roles == role for role in Role if role),
        *([pattern.match(text) is not None for text in texts] for pattern in _LINE_STARTS),
        *([pattern.search(text) is not None for text in lowered] for pattern in _LINE_WORDS),
    ]
    for group in structure.groups.values():
        sizes = structure.ends_of(group) - group
        columns += [scaled(rows - group), scaled(sizes), (rows - group + 1) / sizes, group == 0, group == group[-1]]
    return columns


def path_cues(path: str) -> list[bool]:
    return _found(_PATHS, path)


def _found(patterns: Sequence[re.Pattern[str]], text: str) -> list[bool]:
    lowered = text.lower()
    return [pattern.search(lowered) is not None for pattern in patterns]


def output_cues(step: Step, recent: Recent, structure: Structure) -> np.ndarray:
    """Describe the step as a whole. These mostly tell how much of its output is needed."""
    definitions = sum(name is not None for name in structure.layout.names)
    sizes = len(structure.lines), len(step.output) / 40, definitions, structure.opens_section.sum()
    cues = [
        *scaled(sizes),
        bool(_NONZERO_EXIT.search(step.output[:200])),
        "truncated" in step.output[:300],
        *_call_cues(step, recent),
        *_history_cues(step, recent),
        *_found(_INTENTS, recent.requests[0][:400]),
        *_found(_INTENTS, stated_aim(recent)),
    ]
    return np.array(cues, np.float32)


def stated_aim(recent: Recent) -> str:
    """Return the end of what the agent last said, which is where it announces its next step."""
    return (recent.thought or recent.last_remark)[-300:]


def _call_cues(step: Step, recent: Recent) -> list[Any]:
    started, text, arguments = starting_call(step), recent.call.text, step.call.arguments
    kinds, reason, limit = kinds_of(started), reason_to_protect(step), arguments.get("limit")
    ranges = [max(int(last) - int(first), 0) for first, last in SED_RANGE.findall(text)]
    commands = len(re.findall(r"&&|;|\n", text))
    counts = len(text), len(recent.call.files), commands, recent.pattern.count("|"), len(ranges), sum(ranges)
    return [
        *(kind in kinds for kind in _KINDS),
        *(reason == one for one in _PROTECTED),
        *scaled([*counts, min(max(limit, 0), 10_000) if isinstance(limit, int) else 0]),
        reason in _PROTECTED,
        started is not step.call,
        "offset" in arguments or "view_range" in arguments,
        "'1," in text,
        *_found(_CALLS, call_text(started)[:3000]),
    ]


def _history_cues(step: Step, recent: Recent) -> list[Any]:
    def is_on_same_file(text: Text) -> bool:
        return bool(recent.call.files & text.files)

    last_output = recent.outputs[0].text.text if recent.outputs else ""
    counts = [
        *map(len, (step.history, recent.requests, recent.edits, recent.briefs, recent.thought)),
        *(len(text) / 40 for text in (recent.requests[0], last_output)),
        recent.turns_since_user,
        sum(edit.turns_ago <= recent.turns_since_user for edit in recent.edits),
        sum(output.turns_ago == 1 for output in recent.outputs),
        *(sum(is_on_same_file(event.text) for event in events) for events in (recent.edits, recent.calls)),
    ]
    return [
        *scaled(counts),
        *map(recency, (recent.edits, recent.searches, recent.remarks)),
        *(recency(events, is_on_same_file) for events in (recent.edits, recent.calls)),
        recency(recent.calls, lambda call: call.text == recent.call.text),
        recency(recent.calls, lambda call: "git diff" in call.text),
        recency(recent.calls, lambda call: call.text.startswith(("EnterPlan", "ExitPlan"))),
        recency(recent.calls, lambda call: call.text.lower().startswith(("agent ", "task "))),
        bool(_EDIT_REFUSED.search(last_output[:400])),
        bool(_FAILURE.search(last_output)),
    ]
