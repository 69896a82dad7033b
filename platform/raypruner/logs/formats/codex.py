"""Codex's rollout files, whose `response_item` lines are the items of the Responses API."""

from collections.abc import Iterator, Sequence

from raypruner.logs.chat import CALL_ITEMS, Item, mapping, name_or_none, objects, to_messages
from raypruner.logs.formats.base import EventFormat, last_folder
from raypruner.logs.run import Run


def _name_of(event: Item) -> str | None:
    is_line = event.get("type") in ("session_meta", "response_item") and isinstance(event.get("payload"), dict)
    return "Codex" if is_line else None


def _runs(events: Sequence[Item]) -> Iterator[Run]:
    meta = next((mapping(event.get("payload")) for event in events if event.get("type") == "session_meta"), {})
    system = meta.get("base_instructions") or meta.get("instructions")
    repo = last_folder(mapping(meta.get("git")).get("repository_url") or meta.get("cwd"))

    def run(copied: list[Item], items: list[Item]) -> Run:
        messages, inherited = to_messages(copied + items, system), len(to_messages(copied, system))
        return Run(tuple(messages), name_or_none(meta.get("id")) or "", repo=repo, inherited=inherited)

    copied: list[Item] = []
    items: list[Item] = []
    model, total, answered = None, None, None
    for event in events:
        payload = mapping(event.get("payload"))
        if event.get("type") == "response_item":
            items.append(_with_plain_output(payload))
            if payload.get("role") == "assistant" or payload.get("type") in CALL_ITEMS:
                answered, items[-1] = len(items) - 1, {**payload, "model": model}
        elif event.get("type") == "turn_context":
            model = payload.get("model")
        elif (counts := mapping(payload.get("info"))) and counts.get("total_token_usage") != total:
            # A count follows each answer, and is repeated whenever the rate limits change.
            if answered is not None:
                items[answered] = {**items[answered], "usage": counts.get("last_token_usage")}
            total, answered = counts.get("total_token_usage"), None
        elif event.get("type") == "compacted":
            yield run(copied, items)
            summary: list[Item] = [{"role": "user", "content": payload.get("message")}]
            copied, items, answered = objects(payload.get("replacement_history")) or summary, [], None
    yield run(copied, items)


def _with_plain_output(item: Item) -> Item:
    """Some versions store an output as `{content, success}`, of which the model was sent the content."""
    output = mapping(item.get("output"))
    return {**item, "output": output["content"]} if "content" in output else item


EVENTS = EventFormat(_name_of, _runs)
