"""Logs of API messages: a request or a fine-tuning row, mini-swe-agent's trajectory, or the bare messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from raypruner.logs.chat import Item, mapping, name_or_none, objects, text_of, to_messages, without_langchain_wrapper
from raypruner.logs.files import RUN_KEYS
from raypruner.logs.formats.base import DocumentFormat, EventFormat, call_item, listed
from raypruner.logs.run import Run
from raypruner.logs.text_calls import with_text_calls

_RESPONSES_ITEMS = ("reasoning", "function_call", "custom_tool_call", "local_shell_call")


def _items(document: Item) -> list[Item]:
    lists = (listed(holder.get(key)) for holder in (document, _request(document)) for key in RUN_KEYS)
    return next((items for items in lists if any(map(_name_of_message, items[:2]))), [])


def _request(document: Item) -> Item:
    return mapping(document.get("request") or document.get("body")) or document


def _name_of_message(item: Item) -> str | None:
    is_message = isinstance(item.get("role"), str) or str(item.get("type")).removesuffix("_output") in _RESPONSES_ITEMS
    is_message = is_message or without_langchain_wrapper(item).get("type") in ("human", "ai")
    return "chat messages" if is_message else None


def _is_mini(document: Item) -> bool:
    info = mapping(document.get("info"))
    return str(document.get("trajectory_format")).startswith("mini-swe-agent") or "mini_version" in info


def _name_of_document(document: Item) -> str | None:
    return None if not _items(document) else "mini-swe-agent" if _is_mini(document) else "chat messages"


def _document_runs(document: Item) -> Iterator[Run]:
    request = _request(document)
    items = [*_items(document), *_answer(mapping(document.get("response")))]
    system = request.get("system") or request.get("instructions")
    yield _run(items, system, _is_mini(document), name_or_none(document.get("run_id")) or "")


def _answer(response: Item) -> list[Item]:
    """A logged request may come with its response, which is the agent's next message."""
    choices = [mapping(choice.get("message")) for choice in objects(response.get("choices"))]
    return [{**choices[0], **_billing(response)}] if choices else [response]


def _billing(response: Item) -> Item:
    return {key: response.get(key) for key in ("usage", "model")}


def _parts(item: Item) -> list[Item]:
    """A whole answer of the Responses API stands for its items."""
    parts = objects(item.get("output")) if "object" in item else []
    return [*parts[:-1], {**parts[-1], **_billing(item)}] if parts else [without_langchain_wrapper(item)]


def _run(items: Sequence[Item], system: Any = None, shell: bool = False, run_id: str = "") -> Run:
    flat = [part for item in items for part in _parts(item)]
    # Our adapter keeps the originals there. A head must not learn from pruned text.
    flat = [{**item, **mapping(mapping(item.get("extra")).get("unpruned"))} for item in flat]
    shell = shell or any(mapping(item.get("extra")).get("actions") for item in flat)
    messages = with_text_calls(to_messages(flat, system), shell)
    if not any(message.calls for message in messages):
        messages = to_messages(_with_recorded_actions(flat), system)
    return Run(tuple(messages), run_id)


def _with_recorded_actions(items: Sequence[Item]) -> Iterator[Item]:
    """mini-swe-agent 2 records the commands that it found, whatever pattern it was set to look for."""
    waiting = 0
    for item in items:
        if commands := [str(action.get("command")) for action in objects(mapping(item.get("extra")).get("actions"))]:
            thought, waiting = text_of(item.get("content")).replace(commands[0], ""), len(commands)
            calls = [call_item(None, "bash", {"command": command}) for command in commands]
            yield {**item, "content": thought, "tool_calls": calls}
        elif waiting and item.get("role") == "user":
            waiting -= 1
            yield {**item, "role": "tool"}
        else:
            yield item


DOCUMENTS = DocumentFormat(_name_of_document, _document_runs)
EVENTS = EventFormat(_name_of_message, lambda items: iter([_run(items)]))
