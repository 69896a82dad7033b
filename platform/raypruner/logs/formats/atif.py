"""The Agent Trajectory Interchange Format, version 1, which Harbor writes for many agents."""

from collections.abc import Iterator
from typing import Any

from raypruner.logs.chat import Item, mapping, name_or_none, objects, paragraphs, text_of, to_messages
from raypruner.logs.formats.base import DocumentFormat, call_item, last_folder, listed, output_item
from raypruner.logs.run import Run
from raypruner.logs.text_calls import with_text_calls


def _name_of(document: Item) -> str | None:
    steps = listed(document.get("steps"))
    return "ATIF" if steps and steps[0].get("source") in ("system", "user", "agent") else None


def _runs(document: Item) -> Iterator[Run]:
    steps = listed(document.get("steps"))
    run_id = name_or_none(document.get("trajectory_id") or document.get("session_id")) or ""
    folders = mapping(mapping(document.get("agent")).get("extra")).get("cwds") or [None]
    # Harbor puts the steps of Claude Code's subagents among the main agent's.
    for aside in (False, True):
        own = [step for step in steps if bool(mapping(step.get("extra")).get("is_sidechain")) == aside]
        copied = max((n for n, step in enumerate(own, 1) if step.get("is_copied_context")), default=0)
        if messages := with_text_calls(to_messages(_items(own))):
            inherited = len(to_messages(_items(own[:copied])))
            yield Run(tuple(messages), run_id, repo=last_folder(folders[0]), inherited=inherited)
    for subagent in objects(document.get("subagent_trajectories")):
        yield from _runs(subagent)


def _items(steps: list[Item]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    turn: dict[str, Any] | None = None
    for step in steps:
        text = text_of(step.get("message"))
        if step.get("source") != "agent":
            items.append({"role": step.get("source"), "content": text})
            turn = None
            continue
        calls = [
            call_item(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
            for call in objects(step.get("tool_calls"))
        ]
        # Harbor gives each call of one answer a step, with the answer's token counts and a stand-in for its text.
        is_stand_in = any(text == f"Executed {call['name']} {call['id']}" for call in calls)
        tokens = [mapping(step.get("metrics")).get(name) for name in ("prompt_tokens", "completion_tokens")]
        if not turn or not (items[-1] is turn or (is_stand_in and any(tokens) and tokens == turn["tokens"])):
            items.append(turn := {"role": "assistant", "content": "", "tool_calls": []})
        reasoning = step.get("reasoning_content")
        said = paragraphs(turn["content"], None if reasoning == "null" else reasoning, None if is_stand_in else text)
        turn.update(content=said, tool_calls=turn["tool_calls"] + calls, tokens=tokens)
        turn.update({own: step[key] for own, key in (("usage", "metrics"), ("model", "model_name")) if step.get(key)})
        for result in objects(mapping(step.get("observation")).get("results")):
            output = output_item(result.get("source_call_id"), _as_seen(step, result))
            items.append(output if calls or result.get("source_call_id") else {**output, "role": "user"})
    return items


def _as_seen(step: Item, result: Item) -> Any:
    """Harbor appends metadata to Claude Code's outputs, and keeps what the model was sent beside them."""
    raw = mapping(mapping(mapping(step.get("extra")).get("tool_result_metadata")).get("raw_tool_result"))
    return (
        raw.get("content") if raw and raw.get("tool_use_id") == result.get("source_call_id") else result.get("content")
    )


DOCUMENTS = DocumentFormat(_name_of, _runs)
