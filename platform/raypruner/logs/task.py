"""What the person asked for."""

import re
from collections.abc import Iterator, Sequence

from raypruner.logs.harness import INSERTED_TEXT, SLASH_COMMAND, is_skill_body, typed_text
from raypruner.logs.step import Message, Step

_TASK_TAG = re.compile(r"<(pr_description|issue_description|issue|task)>")
_TASK_PREAMBLE = "Consider the following PR description:"


def task_statement(step: Step) -> str:
    """Return what the user first asked for. Stored heads read this text, so it must not change."""
    opening = step.opening()
    # A later message counts only if the opening has no task, since it may be a harness's nudge or a mere "go on".
    return _without_template("\n".join(_own_words(opening)) or next(_own_words(step.history[len(opening) :]), ""))


def latest_request(step: Step) -> str:
    """Return the person's latest own words before the step, or the task if the history has none."""
    return next(requests_of(step.history), None) or task_statement(step)


def requests_of(history: Sequence[Message]) -> Iterator[str]:
    """Yield what the person typed, newest first. A slash command is given with its arguments."""
    for index in reversed(range(len(history))):
        message = history[index]
        if message.role != "user" or (index and is_skill_body(message, history[index - 1])):
            continue
        typed = []
        for block in message.texts():
            typed.append(typed_text(block))
            if SLASH_COMMAND.match(block):  # the blocks after it are the command's own text
                break
        if request := _without_template("\n".join(filter(None, typed))):
            yield request


def _without_template(text: str) -> str:
    if tag := _TASK_TAG.search(text):
        text = text[tag.end() :].partition(f"</{tag[1]}>")[0]
    return text.strip().removeprefix(_TASK_PREAMBLE).strip()


def _own_words(messages: Sequence[Message]) -> Iterator[str]:
    texts = (INSERTED_TEXT.sub("", message.content) for message in messages if message.role == "user")
    return filter(str.strip, texts)
