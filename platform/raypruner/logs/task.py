"""What the person asked for."""

import re
from collections.abc import Iterator, Sequence

from raypruner.logs.step import Message, Step

_TASK_TAG = re.compile(r"<(pr_description|issue_description|issue|task)>")
# What Codex and Claude Code write into the user's messages, sometimes into the same one as the task.
_HARNESS_TEXT = re.compile(
    r"^[ \t]*<(system-reminder|environment_context|user_instructions|(?:local-)?command-\w+)>.*?(?:</\1>|\Z)"
    r"|^# AGENTS\.md instructions.*?(?:</INSTRUCTIONS>|\Z)"
    r"|^Caveat: The messages below[^\n]*",
    re.MULTILINE | re.DOTALL,
)
_TASK_PREAMBLE = "Consider the following PR description:"


def task_statement(step: Step) -> str:
    """What the user asked for, without the harness's boilerplate."""
    opening = step.opening()
    # A later message counts only if the opening has no task, since it may be a harness's nudge or a mere "go on".
    text = "\n".join(_own_words(opening)) or next(_own_words(step.history[len(opening) :]), "")
    if tag := _TASK_TAG.search(text):
        text = text[tag.end() :].partition(f"</{tag[1]}>")[0]
    return text.strip().removeprefix(_TASK_PREAMBLE).strip()


def _own_words(messages: Sequence[Message]) -> Iterator[str]:
    texts = (_HARNESS_TEXT.sub("", message.content) for message in messages if message.role == "user")
    return filter(str.strip, texts)
