"""Gemini CLI's chat recordings: one document, or a line for each new or updated message."""

from collections.abc import Iterator, Sequence
from typing import Any

from raypruner.logs.chat import Item, mapping, name_or_none, objects, paragraphs, text_of, to_messages
from raypruner.logs.formats.base import DocumentFormat, EventFormat, call_item, listed, output_item
from raypruner.logs.run import Run


def _name_of_event(event: Item) -> str | None:
    return "Gemini CLI" if event.get("type") == "gemini" else None


def _name_of_document(document: Item) -> str | None:
    return next(filter(None, map(_name_of_event, listed(document.get("messages")))), None)


def _runs(events: Sequence[Item]) -> Iterator[Run]:
    run_id = next((str(event["sessionId"]) for event in events if event.get("sessionId")), "")
    messages: dict[object, Item] = {}
    inherited = 0
    for number, event in enumerate(events):
        if (target := name_or_none(event.get("$rewindTo"))) in messages:
            yield Run(tuple(to_messages(_items(messages))), run_id, inherited=inherited)
            messages = dict(list(messages.items())[: list(messages).index(target)])
            inherited = len(to_messages(_items(messages)))
        elif event.get("type") in ("user", "gemini"):  # a later line with the same id replaces the message
            messages[name_or_none(event.get("id")) or number] = event
    yield Run(tuple(to_messages(_items(messages))), run_id, inherited=inherited)


def _items(messages: dict[object, Item]) -> Iterator[Item]:
    for message in messages.values():
        text = text_of(message.get("content"))
        if message["type"] == "user":
            yield from [{"role": "user", "content": message["content"]}] if text else []
            continue
        calls = objects(message.get("toolCalls"))
        thoughts = (paragraphs(one.get("subject"), one.get("description")) for one in objects(message.get("thoughts")))
        yield {
            "role": "assistant",
            "content": paragraphs(*thoughts, text),
            "tool_calls": [call_item(call.get("id"), call.get("name"), call.get("args")) for call in calls],
            "usage": message.get("tokens"),
            "model": message.get("model"),
        }
        yield from (output_item(call.get("id"), _output(call["result"])) for call in calls if call.get("result"))


def _output(result: Any) -> str:
    """A tool that reads several files answers with a response, and then a part for each."""
    texts = []
    for part in result if isinstance(result, list) else [result]:
        response = mapping(mapping(part).get("functionResponse")).get("response")
        shown = mapping(response).get("output", mapping(response).get("error", response))
        texts.append(text_of(shown) if response else text_of([part]))
    return "\n".join(filter(None, texts))


DOCUMENTS = DocumentFormat(_name_of_document, lambda document: _runs([document, *listed(document["messages"])]))
EVENTS = EventFormat(_name_of_event, _runs)
