"""Steps with their place in a run, and the corpus records that they are written as."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from raypruner.logs.chat import Item, name_or_none
from raypruner.logs.records import StepRecord, repository_of
from raypruner.logs.run import Run
from raypruner.logs.step import Message, Step
from raypruner.text.lines import split_lines

_LABEL_FIELDS = ("kept_frags", "confidence", "reasoning", "labeller", "format_version")


@dataclass(frozen=True)
class Recorded:
    """A corpus record: one step, in as much of its run as the record holds."""

    row: Item
    run: Run
    step: Step

    @classmethod
    def parse(cls, place: str, row: Item) -> Self:
        record = StepRecord.model_validate(row).model_dump(exclude_none=True)
        step, later = Step.from_dict(record, place), map(Message.from_dict, record.get("next_turn") or ())
        turn = Message("assistant", step.thought, (step.call,))
        task = name_or_none(row.get("instance_id"))
        repo = name_or_none(row.get("repo")) or repository_of(task)
        messages = (*step.history, turn, Message("tool", step.output), *later)
        return cls({**row, **record}, Run(messages, name_or_none(row.get("run_id")) or "", task, repo, place), step)


@dataclass(frozen=True)
class Entry:
    run: Run
    index: int
    """The output's index among the run's messages."""
    step: Step
    row: Item | None = None
    """The corpus record that it was read from."""

    def later(self) -> Sequence[Message]:
        """Return the run from the agent's next message on."""
        messages = self.run.messages
        start = next((n for n in range(self.index, len(messages)) if messages[n].role == "assistant"), len(messages))
        return messages[start:]

    def record(self) -> dict[str, Any]:
        """Build the corpus record, without labels."""
        run, step = self.run, self.step
        counted = {"total_lines": len(split_lines(step.output))}
        if self.row is not None:
            return {key: value for key, value in self.row.items() if key not in _LABEL_FIELDS} | counted
        return {
            "instance_id": run.instance_id,
            "run_id": run.id,
            "step_idx": self.index,
            "repo": run.repo,
            "source": run.origin,
            "history": list(map(Message.to_dict, step.history)),
            "thought": step.thought,
            "tool_call": {"name": step.call.name, "arguments": step.call.arguments},
            "tool_response": step.output,
            "next_turn": list(map(Message.to_dict, self.later()[:2])),
            **counted,
        }


def place_of(record: Item) -> str:
    """Say where a record's output is in the logs, for error messages."""
    return f"{record.get('source') or record.get('instance_id') or 'a run'}: message {record.get('step_idx', '?')}"


def entries_of(found: Run | Recorded) -> Iterator[Entry]:
    if isinstance(found, Recorded):
        yield Entry(found.run, len(found.step.history) + 1, found.step, found.row)
    else:
        yield from (Entry(found, index, step) for index, step in found.outputs())


def with_call_ids(run: Run) -> Run:
    """Calls that were written as text have no ids, and OpenAI's chat format needs them."""
    if all(call.id for message in run.messages for call in message.calls):
        return run
    messages = [
        replace(message, calls=tuple(replace(c, id=c.id or f"call_{turn}_{n}") for n, c in enumerate(message.calls)))
        for turn, message in enumerate(run.messages)
    ]
    for index, step in run.steps():
        turn = len(step.history)
        number = next(n for n, call in enumerate(run.messages[turn].calls) if call is step.call)
        messages[index] = replace(messages[index], call_id=messages[turn].calls[number].id)
    return replace(run, messages=tuple(messages))


class RunsOfRecords:
    """Records are joined into runs. The record that reaches furthest into a run stands for it."""

    def __init__(self) -> None:
        self._longest: dict[tuple[str, str | None, str], list[Recorded]] = {}

    def add(self, new: Recorded) -> None:
        known = self._longest.setdefault((new.run.id, new.run.instance_id, new.step.opening_digest()), [])
        for position, old in enumerate(known):
            shorter, longer = sorted((old, new), key=lambda recorded: len(recorded.step.history))
            # Without an id, several runs of one task differ only in what they did.
            if new.run.id or _leads_to(shorter.step, longer.step):
                known[position] = longer
                return
        known.append(new)

    def runs(self) -> Iterable[Run]:
        for (run_id, task, opening), known in self._longest.items():
            for number, recorded in enumerate(known, 1):
                yield replace(recorded.run, id=run_id or f"{task or opening}/{number}")


def _leads_to(earlier: Step, later: Step) -> bool:
    count = len(earlier.history)
    is_made = earlier.call in later.history[count].calls if len(later.history) > count else earlier == later
    return is_made and later.history[:count] == earlier.history
