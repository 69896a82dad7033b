"""What the person asked for."""

import re
from collections.abc import Iterator, Sequence

from raypruner.logs.harness import INSERTED_TEXT
from raypruner.logs.step import Message, Step

_TASK_TAG = re.compile(r"<(pr_description|issue_description|issue|task)>")
_TASK_PREAMBLE = "Consider the following PR description:"


def task_statement(step: Step) -> str:
    """Return what the user first asked for, without the harness's boilerplate."""
    opening = step.opening()
    # A later message counts only if the opening has no task, since it may be a harness's nudge or a mere "go on".
    text = "\n".join(_own_words(opening)) or next(_own_words(step.history[len(opening) :]), "")
    if tag := _TASK_TAG.search(text):
        text = text[tag.end() :].partition(f"</{tag[1]}>")[0]
    return text.strip().removeprefix(_TASK_PREAMBLE).strip()


def _own_words(messages: Sequence[Message]) -> Iterator[str]:
    texts = (INSERTED_TEXT.sub("", message.content) for message in messages if message.role == "user")
    return filter(str.strip, texts)
