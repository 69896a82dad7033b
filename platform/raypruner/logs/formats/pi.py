"""pi's session files. Their entries form a tree, in which each branch is a run."""

from collections.abc import Iterator, Sequence

from raypruner.logs.chat import Item, mapping, name_or_none, objects, to_messages
from raypruner.logs.formats.base import EventFormat, call_item, last_folder, output_item
from raypruner.logs.run import Run

_SUMMARY = "The conversation history before this point was compacted into the following summary:\n\n"


def _name_of(entry: Item) -> str | None:
    return "pi" if entry.get("type") == "message" and "role" in mapping(entry.get("message")) else None


def _runs(entries: Sequence[Item]) -> Iterator[Run]:
    session = next((entry for entry in entries if entry.get("type") == "session"), {})
    run_id, repo = name_or_none(session.get("id")) or "", last_folder(session.get("cwd"))

    def finished(context: list[Item], inherited: int) -> Iterator[Run]:
        copied, messages = (to_messages(list(map(_item, part))) for part in (context[:inherited], context))
        if len(messages) > len(copied):
            yield Run(tuple(messages), run_id, repo=repo, inherited=len(copied))

    context: list[Item] = []
    inherited = 0
    after: dict[str | None, tuple[list[Item], int]] = {}  # each entry's context, and how long that then was
    for entry in entries:
        parent, length = after.get(name_or_none(entry.get("parentId")), (context, len(context)))
        if entry.get("parentId", "") is None:  # a new root
            parent, length = [], 0
        if parent is not context or length < len(context):
            yield from finished(context, inherited)
            context, inherited = parent[:length], length
        if entry.get("type") == "compaction":
            yield from finished(context, inherited)
            kept = next((n for n, old in enumerate(context) if old.get("id") == entry.get("firstKeptEntryId")), None)
            context = [entry, *(context[kept:] if kept is not None else ())]
            inherited = len(context)
        else:
            context.append(entry)
        if entry_id := name_or_none(entry.get("id")):
            after[entry_id] = context, len(context)
    yield from finished(context, inherited)


def _item(entry: Item) -> Item:
    message = mapping(entry.get("message"))
    if entry.get("type") in ("compaction", "branch_summary"):
        return {"role": "user", "content": f"{_SUMMARY}{entry.get('summary')}"}
    if message.get("role") == "toolResult":
        return output_item(message.get("toolCallId"), message.get("content"))
    calls = [block for block in objects(message.get("content")) if block.get("type") == "toolCall"]
    return {**message, "tool_calls": [call_item(c.get("id"), c.get("name"), c.get("arguments")) for c in calls]}


EVENTS = EventFormat(_name_of, _runs)
