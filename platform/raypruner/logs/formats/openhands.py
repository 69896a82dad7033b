"""OpenHands events: the actions and observations of 0.x, and the SDK's events of 1.x."""

from collections.abc import Iterator, Sequence
from typing import Any

from raypruner.logs.chat import Item, mapping, objects, paragraphs, text_of, to_messages
from raypruner.logs.formats.base import DocumentFormat, EventFormat, call_item, listed, output_item
from raypruner.logs.run import Run

_SDK_KINDS = ("SystemPromptEvent", "MessageEvent", "ActionEvent", "ObservationEvent")
_NOT_CALLS = ("recall", "change_agent_state", "condensation", "condensation_request", "null")
_BOOKKEEPING = ("thought", "blocking", "hidden", "confirmation_state", "is_confirmed", "keep_prompt", "impl_source")


def _name_of_event(event: Item) -> str | None:
    is_old = isinstance(event.get("action"), str) and "args" in event
    is_old = is_old or (isinstance(event.get("observation"), str) and "content" in event)
    return "OpenHands" if is_old or event.get("kind") in _SDK_KINDS else None


def _events(document: Item) -> list[Item]:
    for key in ("history", "events", "trajectory", "items"):
        value = document.get(key)
        # The oldest evaluation outputs hold pairs of an action and its observation.
        pairs = isinstance(value, list) and value and isinstance(value[0], list)
        events = [event for pair in value for event in objects(pair)] if pairs and value else listed(value)
        if any(map(_name_of_event, events[:8])):
            return events
    return []


def _runs(events: Sequence[Item]) -> Iterator[Run]:
    # With a file for each event, the names' order is not the events'.
    if all(isinstance(event.get("id"), int) for event in events):
        events = sorted(events, key=lambda event: event["id"])
    elif all(event.get("kind") and isinstance(event.get("timestamp"), str) for event in events):
        events = sorted(events, key=lambda event: event["timestamp"])
    items: list[dict[str, Any]] = []
    turn: dict[str, Any] = {}
    call_ids: dict[Any, Any] = {}
    for event in events:
        for item in _from_sdk(event) if event.get("kind") else _from_old(event, call_ids):
            # The calls of one answer are separate events.
            if item.get("answer") and item["answer"] == turn.get("answer"):
                turn["tool_calls"] += item["tool_calls"]
                turn["content"] = turn["content"] or item["content"]
            else:
                items.append(item)
                turn = turn if item.get("role") == "tool" else item
    yield Run(tuple(to_messages(items)))


def _from_sdk(event: Item) -> Iterator[dict[str, Any]]:
    kind, call_id = event["kind"], event.get("tool_call_id")
    if kind == "SystemPromptEvent":
        prompt = paragraphs(text_of(event.get("system_prompt")), text_of(event.get("dynamic_context")))
        yield {"role": "system", "content": prompt}
    elif kind == "MessageEvent":
        yield dict(mapping(event.get("llm_message")))
    elif kind == "ActionEvent":
        call = mapping(event.get("tool_call"))
        action = {key: value for key, value in mapping(event.get("action")).items() if key != "kind"}
        arguments = mapping(call.get("function") or call).get("arguments") or action
        thinking = [block.get("thinking") for block in objects(event.get("thinking_blocks"))]
        thought = paragraphs(event.get("reasoning_content"), *thinking, text_of(event.get("thought")))
        yield _turn(event.get("llm_response_id"), thought, call_item(call_id, event.get("tool_name"), arguments))
    elif kind == "ObservationEvent":
        seen = mapping(event.get("observation"))
        text = _with_terminal_notes(text_of(seen.get("content") or seen.get("output")), mapping(seen.get("metadata")))
        yield output_item(call_id, "[An error occurred during execution.]\n" * bool(seen.get("is_error")) + text)
    elif kind == "AgentErrorEvent":
        yield output_item(call_id, event.get("error"))
    elif kind == "UserRejectObservation":
        yield output_item(call_id, f"Action rejected: {event.get('rejection_reason')}")


def _from_old(event: Item, call_ids: dict[Any, Any]) -> Iterator[dict[str, Any]]:
    """`call_ids` gathers each action's call, since some observations name only the action."""
    action, arguments, meta = event.get("action"), mapping(event.get("args")), mapping(event.get("tool_call_metadata"))
    if action in ("system", "message"):
        role = "system" if action == "system" else "user" if event.get("source") == "user" else "assistant"
        yield {"role": role, "content": arguments.get("content") or event.get("message")}
    elif action and action not in _NOT_CALLS and event.get("source") != "user":
        response, call_id = mapping(meta.get("model_response")), meta.get("tool_call_id") or event.get("id")
        call_ids[event.get("id")] = call_id
        said = next((mapping(choice.get("message")) for choice in objects(response.get("choices"))), {})
        own = {key: value for key, value in arguments.items() if key not in _BOOKKEEPING and value is not None}
        made = (call for call in objects(said.get("tool_calls")) if call.get("id") == call_id)
        call = next(made, call_item(call_id, meta.get("function_name") or action, own))
        thought = paragraphs(said.get("reasoning_content"), text_of(said.get("content")) or arguments.get("thought"))
        yield _turn(response.get("id"), thought, call) | {key: response.get(key) for key in ("usage", "model")}
    elif event.get("observation") not in (None, "null", "recall", "agent_state_changed", "condense"):
        metadata = mapping(mapping(event.get("extras")).get("metadata"))
        text = _with_terminal_notes(text_of(event.get("content")), metadata)
        yield output_item(meta.get("tool_call_id") or call_ids.get(event.get("cause"), event.get("cause")), text)


def _turn(answer: Any, thought: str, call: Item) -> dict[str, Any]:
    return {"role": "assistant", "answer": answer, "content": thought, "tool_calls": [call]}


def _with_terminal_notes(text: str, metadata: Item) -> str:
    """The lines that OpenHands adds when it shows a command's output to the model."""
    notes = {
        "working_dir": "\n[Current working directory: {}]",
        "py_interpreter_path": "\n[Python interpreter: {}]",
        "exit_code": "\n[Command finished with exit code {}]",
    }
    added = (note.format(metadata[key]) for key, note in notes.items() if metadata.get(key) not in (None, "", -1))
    return text_of(metadata.get("prefix")) + text + text_of(metadata.get("suffix")) + "".join(added)


EVENTS = EventFormat(_name_of_event, _runs)
DOCUMENTS = DocumentFormat(lambda row: "OpenHands" if _events(row) else None, lambda row: _runs(_events(row)))
