"""Claude Code's session files, and its `--output-format stream-json`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from raypruner.logs.chat import Item, mapping, name_or_none, objects, to_messages
from raypruner.logs.formats.base import EventFormat, last_folder
from raypruner.logs.run import Run
from raypruner.logs.usage import usage_of


@dataclass
class _Thread:
    """The conversation of the main agent or of one subagent."""

    session: str
    items: list[dict[str, Any]] = field(default_factory=list)
    inherited: int = 0

    def add(self, role: str, message: Item) -> None:
        content = message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
        # Each block of an answer has its own line, and results come between the calls of one answer.
        turn: dict[str, Any] = next((item for item in reversed(self.items) if not _is_results(item)), {})
        if role == turn.get("role") == "assistant" and _continues(turn, message, turn is self.items[-1]):
            turn["content"] += [block for block in blocks if block not in turn["content"]]
        else:
            self.items.append(turn := {"role": role, "id": message.get("id") or None, "content": blocks})
        # Each line repeats the answer's usage, and the last has the whole output.
        turn.update({key: message[key] for key in ("usage", "model") if message.get(key)})

    def restart(self, kept: int, repo: str | None) -> Iterator[Run]:
        """End the run, and start another with its first `kept` messages."""
        if len(self.items) > self.inherited:
            inherited = len(to_messages(self.items[: self.inherited]))
            yield Run(tuple(to_messages(self.items)), self.session, repo=repo, inherited=inherited)
        self.items, self.inherited = self.items[:kept], kept


def _continues(turn: Item, message: Item, is_adjacent: bool) -> bool:
    before, now = usage_of(turn.get("usage")), usage_of(message.get("usage"))
    is_billed_apart = before and now and before.prompt != now.prompt
    return turn["id"] == message.get("id", "") or (is_adjacent and not is_billed_apart)


def _is_results(item: Item) -> bool:
    return any(block.get("type") == "tool_result" for block in item["content"])


def _name_of(event: Item) -> str | None:
    is_message = event.get("type") in ("user", "assistant") and isinstance(event.get("message"), dict)
    return "Claude Code" if is_message else None


def _runs(events: Sequence[Item]) -> Iterator[Run]:
    repo = next((last_folder(event["cwd"]) for event in events if event.get("cwd")), None)
    threads: dict[str, _Thread] = {}
    after: dict[str | None, tuple[_Thread, int]] = {}  # each line's thread, and how many messages that then had
    for event in events:
        line = name_or_none(event.get("uuid"))
        if line in after:  # a resumed session repeats lines
            continue
        parent = after.get(name_or_none(event.get("parentUuid")))
        thread = parent[0] if parent and not _starts_subagent(event, parent[0], threads) else _thread(event, threads)
        if event.get("subtype") == "compact_boundary":
            yield from thread.restart(0, repo)
        elif _name_of(event) and not event.get("isApiErrorMessage"):
            if parent and parent[0] is thread and _is_rewound(event, thread.items[parent[1] :]):
                yield from thread.restart(parent[1], repo)
            thread.add(event["type"], event["message"])
        if line:
            after[line] = thread, len(thread.items)
    for thread in threads.values():
        yield from thread.restart(0, repo)


def _thread(event: Item, threads: dict[str, _Thread]) -> _Thread:
    session = name_or_none(event.get("sessionId") or event.get("session_id")) or ""
    subagent = event.get("isSidechain") and (event.get("agentId") or event.get("uuid") or "subagent")
    return threads.setdefault(f"{session} {event.get('parent_tool_use_id') or subagent or ''}", _Thread(session))


def _starts_subagent(event: Item, parent: _Thread, threads: dict[str, _Thread]) -> bool:
    return bool(event.get("isSidechain")) and threads.get(f"{parent.session} ") is parent


def _is_rewound(event: Item, skipped: Sequence[Item]) -> bool:
    """A new prompt that branches off above an earlier one replaces it."""
    blocks = objects(mapping(event["message"]).get("content"))
    is_prompt = event["type"] == "user" and not event.get("isMeta") and not _is_results({"content": blocks})
    return is_prompt and any(item["role"] == "user" and not _is_results(item) for item in skipped)


EVENTS = EventFormat(_name_of, _runs)
