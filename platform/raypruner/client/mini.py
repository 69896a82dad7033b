"""mini-swe-agent with pruning: `mini --agent-class raypruner.client.mini.InteractivePruningAgent`."""

import re
from collections import Counter
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from minisweagent.agents.default import AgentConfig, DefaultAgent
from minisweagent.agents.interactive import InteractiveAgent, InteractiveAgentConfig
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.utils.cache_control import set_cache_control

from raypruner.apis.conversation import Conversation
from raypruner.client.http import Client, check_fields
from raypruner.logs.step import Message, Step
from raypruner.pruning.memory import Memory
from raypruner.pruning.originals import Originals
from raypruner.pruning.policy import Policy, PolicySettings, Rewrite, Timing
from raypruner.pruning.pruner import Pruned

_FOCUS_COMMENT = re.compile(r"(?:^|\s)# *context_focus_question: *(.+)")
_UNPRUNED_COMMENT = re.compile(r"(?:^|\s)# *unpruned *$", re.MULTILINE)


class PruningConfig(AgentConfig):
    pruner_url: str | None = None
    pruner_timing: Timing = "auto"
    """`auto` prunes on arrival, and `next_turn` lets the model read an output whole once."""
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


class _CacheKeeper:
    """Wraps a model, to place the cache breakpoints where the policy wants them."""

    def __init__(self, model: Any) -> None:
        self._model, self.rewrite = model, cast(Rewrite | None, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def query(self, messages: list[Any], **options: Any) -> Any:
        config, rewrite = self._model.config, self.rewrite
        if rewrite is None or rewrite.on_arrival or not hasattr(config, "set_cache_control"):
            return self._model.query(messages, **options)
        items = [{key: value for key, value in item.items() if key != "extra"} for item in _items(messages)]
        mode = config.set_cache_control
        conversation = _conversation(set_cache_control(deepcopy(items), mode=mode), config)
        rewrite.keep_cache_warm(sent=conversation)
        config.set_cache_control = None  # or the model would put its breakpoint back on the last message
        try:
            return self._model.query(conversation.items, **options)
        finally:
            config.set_cache_control = mode


class PruningAgent(DefaultAgent):
    """Its trajectory holds what the model was last sent, and what a message held before under `extra.unpruned`."""

    config: Any
    model: Any

    def __init__(self, *args: Any, config_class: type = PruningConfig, client: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)
        check_fields(self.config.pruner_fields)
        self._client = client or Client(self.config.pruner_url, timeout=self.config.pruner_timeout_s)
        # In a container, the agent's commands cannot read this machine's files.
        files = Originals() if isinstance(self.env, LocalEnvironment) else None
        self._policy = Policy(PolicySettings(timing=self.config.pruner_timing), self._reason_to_skip, originals=files)
        self.model, self.pruning, self._memory = _CacheKeeper(self.model), PruningTotals(), Memory()

    def run(self, task: str = "", **kwargs: Any) -> dict[str, Any]:
        self.pruning, self._memory = PruningTotals(), Memory()
        return super().run(task, **kwargs)

    def query(self) -> dict[str, Any]:
        items = _items(self.messages)
        for item in items:  # the policy knows an output by its original text
            item.update(deepcopy(item.get("extra", {}).get("unpruned", {})))
        conversation = _conversation(items, self.model.config)
        places = {output.key: (int(output.place[0]), output.place[1]) for output in conversation.outputs}
        originals = {(index, name): deepcopy(items[index][name]) for index, name in places.values()}
        self.model.rewrite = rewrite = self._policy.apply(conversation, self._memory, self._ask)
        for index, name in (places[output.key] for output in rewrite.pruned()):
            items[index].setdefault("extra", {})["unpruned"] = {name: originals[index, name]}
        for output in rewrite.decided:
            self.pruning.outcomes[rewrite.decisions[output.key].outcome] += 1
            self.pruning.original_chars += len(output.step.output)
            self.pruning.pruned_chars += len(rewrite.decisions[output.key].apply(output.step.output))
        return super().query()

    def serialize(self, *extra_dicts: Any) -> dict[str, Any]:
        totals = {**vars(self.pruning), "outcomes": dict(self.pruning.outcomes)}
        return super().serialize({"info": {"pruning": totals}}, *extra_dicts)

    def _reason_to_skip(self, step: Step) -> str | None:
        if len(step.output) < self.config.pruner_min_chars:
            return "short"
        arguments = step.call.arguments
        asked = arguments.get("unpruned") is True or _UNPRUNED_COMMENT.search(str(arguments.get("command")))
        return "asked" if asked else None

    def _ask(self, step: Step) -> Pruned:
        comment = _FOCUS_COMMENT.search(str(step.call.arguments.get("command", "")))
        fields = {
            "thought": step.thought,
            "next_turn": [_as_record(step.reply)] if step.reply else None,
            "pruner_backend": self.config.pruner_backend,
            "context_focus_question": step.call.arguments.get("context_focus_question") or (comment and comment[1]),
            **self.config.pruner_fields,
        }
        answer = self._client.prune(step.output, asdict(step.call), list(map(_as_record, step.history)), **fields)
        self.pruning.seconds += answer.seconds
        if answer.error:
            self.logger.warning("raypruner left an output whole: %s", answer.error)
        details = answer.details
        kept, scores = details.get("kept_lines", []), details.get("line_scores", [])
        return Pruned(
            answer.text, kept, scores, answer.skipped, 0.0, details.get("line_chances"), details.get("quote_chances")
        )


class InteractivePruningConfig(PruningConfig, InteractiveAgentConfig):
    pass


class InteractivePruningAgent(PruningAgent, InteractiveAgent):
    """Asks before it runs a command, as `mini` does."""

    def __init__(self, *args: Any, config_class: type = InteractivePruningConfig, **kwargs: Any) -> None:
        super().__init__(*args, config_class=config_class, **kwargs)


def without_notes(command: str) -> str:
    """Remove the comments that are meant for the pruner."""
    return _UNPRUNED_COMMENT.sub("", _FOCUS_COMMENT.sub("", command)).strip()


def _items(messages: list[Any]) -> list[Any]:
    """A Responses model keeps each answer whole, with its items inside."""
    return [item for one in messages for item in (one["output"] if one.get("object") == "response" else [one])]


def _conversation(items: list[Any], model_config: Any) -> Conversation:
    field = "input" if any(item.get("type") == "function_call" for item in items) else "messages"
    return Conversation({"model": getattr(model_config, "model_name", ""), field: items})


def _as_record(message: Message) -> dict[str, Any]:
    return {"role": message.role, "content": message.content, "tool_calls": list(map(asdict, message.calls))}
