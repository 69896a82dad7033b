"""opencode's sessions, as `opencode export` prints them."""

from collections.abc import Iterator
from typing import Any

from raypruner.logs.chat import Item, mapping, name_or_none, objects, paragraphs, to_messages
from raypruner.logs.formats.base import DocumentFormat, call_item, last_folder, listed, output_item
from raypruner.logs.run import Run


def _name_of(document: Item) -> str | None:
    first = listed(document.get("messages"))[:1]
    return "opencode" if first and "role" in mapping(first[0].get("info")) and "parts" in first[0] else None


def _runs(document: Item) -> Iterator[Run]:
    session = mapping(document.get("info"))
    run_id, repo = name_or_none(session.get("id")) or "", last_folder(session.get("directory"))
    items: list[Item] = []
    for message in listed(document.get("messages")):
        info, parts = mapping(message.get("info")), objects(message.get("parts"))
        if items and any(part.get("type") == "compaction" for part in parts):
            yield Run(tuple(to_messages(items)), run_id, repo=repo)
            items = []
        if info.get("role") == "assistant":
            items += _answer(info, parts)
        elif texts := [part for part in parts if part.get("type") == "text" and not part.get("ignored")]:
            items.append({"role": "user", "content": texts})
    yield Run(tuple(to_messages(items)), run_id, repo=repo)


def _answer(info: Item, parts: list[Item]) -> Iterator[Item]:
    """Older versions keep several answers of the model in one message, each from a `step-start` on."""
    steps: list[list[Item]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and steps[-1]:
            steps.append([])
        steps[-1].append(part)
    for step in filter(None, steps):
        tools = [(part, mapping(part.get("state"))) for part in step if part.get("type") == "tool"]
        billed = (part.get("tokens") for part in step if part.get("type") == "step-finish")
        turn: dict[str, Any] = {"role": "assistant", "model": info.get("modelID")}
        turn["usage"] = next(billed, info.get("tokens") if len(steps) == 1 else None)
        turn["content"] = paragraphs(*(part.get("text") for part in step if part.get("type") in ("reasoning", "text")))
        turn["tool_calls"] = [
            call_item(part.get("callID"), part.get("tool"), state.get("input")) for part, state in tools
        ]
        yield turn
        for part, state in tools:
            if results := [state[key] for key in ("output", "error") if state.get(key) is not None]:
                yield output_item(part.get("callID"), results[0])


DOCUMENTS = DocumentFormat(_name_of, _runs)
