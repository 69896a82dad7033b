"""mini-swe-agent with pruning: `mini --agent-class raypruner.client.mini.InteractivePruningAgent`."""

import re
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal
from unittest.mock import patch

from minisweagent.agents.default import AgentConfig, DefaultAgent
from minisweagent.agents.interactive import InteractiveAgent, InteractiveAgentConfig

from raypruner.apis.breakpoints import add_openai_breakpoints, move_anthropic_breakpoints
from raypruner.apis.conversation import Conversation, Output
from raypruner.apis.thinking import has_bound_thinking
from raypruner.client.http import Answer, Client
from raypruner.logs.step import Call, Message
from raypruner.pruning.repeats import is_reread

_FOCUS_COMMENT = re.compile(r"(?:^|\s)# *context_focus_question: *(.+)")
_UNPRUNED_COMMENT = re.compile(r"(?:^|\s)# *unpruned *$", re.MULTILINE)


class PruningConfig(AgentConfig):
    pruner_url: str | None = None
    pruner_timing: Literal["next_turn", "arrival"] = "next_turn"
    """`next_turn` lets the model read an output whole once."""
    pruner_min_chars: int = 500
    pruner_timeout_s: float = 65
    pruner_backend: str | None = None
    pruner_fields: dict[str, Any] = {}  # noqa: RUF012
    """More fields for each request, such as `recall`."""


@dataclass
class PruningTotals:
    outcomes: Counter[str] = field(default_factory=Counter)
    """Outputs by `pruned`, `kept`, or the reason that they stayed whole, such as `reread` and `asked`."""
    seconds: float = 0.0
    original_chars: int = 0
    pruned_chars: int = 0


class PruningAgent(DefaultAgent):
    """Its trajectory holds what the model was last sent, and what a message held before under `extra.unpruned`."""

    config: Any

    def __init__(self, *args: Any, config_class: type = PruningConfig, client: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)
        self._client = client or Client(self.config.pruner_url, timeout=self.config.pruner_timeout_s)
        self._start_over()

    def run(self, task: str = "", **kwargs: Any) -> dict[str, Any]:
        self._start_over()
        return super().run(task, **kwargs)

    def query(self) -> dict[str, Any]:
        self._prune_history()
        prepare = getattr(self.model, "_prepare_messages_for_api", None)
        if prepare is None or self.config.pruner_timing == "arrival":
            return super().query()
        # The model class places its cache breakpoint there, and offers no hook after it.
        with patch.object(self.model, "_prepare_messages_for_api", partial(self._keep_cache_warm, prepare)):
            return super().query()

    def serialize(self, *extra_dicts: Any) -> dict[str, Any]:
        totals = {**vars(self.pruning), "outcomes": dict(self.pruning.outcomes)}
        return super().serialize({"info": {"pruning": totals}}, *extra_dicts)

    def _start_over(self) -> None:
        self.pruning = PruningTotals()
        self._was_pruned: list[bool] = []

    def _conversation(self, messages: list[Any]) -> Conversation:
        # A Responses model keeps each answer whole, with its items inside.
        items = [item for one in messages for item in (one["output"] if one.get("object") == "response" else [one])]
        responses = any(item.get("type") == "function_call" for item in items)
        model = getattr(self.model.config, "model_name", "")
        return Conversation({"model": model, "input" if responses else "messages": items})

    def _prune_history(self) -> None:
        conversation, on_arrival = self._conversation(self.messages), self.config.pruner_timing == "arrival"
        steps = [output.step for output in conversation.outputs]
        for output in conversation.outputs[len(self._was_pruned) :]:
            if not (on_arrival or output.turns_since):
                break
            original = output.step.output
            if len(original) < self.config.pruner_min_chars:
                answer = Answer(original, "short")
            elif _asks_unpruned(output.step.call):
                answer = Answer(original, "asked")
            elif is_reread(steps, len(self._was_pruned), self._was_pruned.__getitem__):
                answer = Answer(original, "reread")
            elif not on_arrival and has_bound_thinking(conversation):
                answer = Answer(original, "bound_thinking")
            else:
                answer = self._ask(output)
            if changed := answer.text != original:
                item, name = conversation.items[int(output.place[0])], output.place[1]
                item.setdefault("extra", {}).setdefault("unpruned", {name: deepcopy(item[name])})
                output.text.write(answer.text)
            self._was_pruned.append(changed)
            self.pruning.outcomes[answer.skipped or ("pruned" if changed else "kept")] += 1
            self.pruning.seconds += answer.seconds
            self.pruning.original_chars += len(original)
            self.pruning.pruned_chars += len(answer.text)

    def _ask(self, output: Output) -> Answer:
        step = output.step
        comment = _FOCUS_COMMENT.search(str(step.call.arguments.get("command", "")))
        fields = {
            "thought": step.thought,
            "next_turn": [_as_record(step.reply)] if step.reply else None,
            "pruner_backend": self.config.pruner_backend,
            "context_focus_question": step.call.arguments.get("context_focus_question") or (comment and comment[1]),
            **self.config.pruner_fields,
        }
        answer = self._client.prune(step.output, asdict(step.call), list(map(_as_record, step.history)), **fields)
        if answer.error:
            self.logger.warning("raypruner left an output whole: %s", answer.error)
        return answer

    def _keep_cache_warm(self, prepare: Callable[[Any], list[Any]], messages: list[Any]) -> list[Any]:
        conversation = self._conversation(prepare(messages))
        if not has_bound_thinking(conversation):
            unread = (output for output in conversation.outputs if not output.turns_since)
            if first := next((one for one in unread if len(one.step.output) >= self.config.pruner_min_chars), None):
                move_anthropic_breakpoints(conversation, first)
            add_openai_breakpoints(conversation)
        return conversation.items


class InteractivePruningConfig(PruningConfig, InteractiveAgentConfig):
    pass


class InteractivePruningAgent(PruningAgent, InteractiveAgent):
    """Asks before it runs a command, as `mini` does."""

    def __init__(self, *args: Any, config_class: type = InteractivePruningConfig, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)


def without_notes(command: str) -> str:
    """Less the comments that are meant for the pruner."""
    return _UNPRUNED_COMMENT.sub("", _FOCUS_COMMENT.sub("", command)).strip()


def _asks_unpruned(call: Call) -> bool:
    return call.arguments.get("unpruned") is True or bool(_UNPRUNED_COMMENT.search(str(call.arguments.get("command"))))


def _as_record(message: Message) -> dict[str, Any]:
    return {"role": message.role, "content": message.content, "tool_calls": list(map(asdict, message.calls))}
