"""mini-swe-agent on one task, with its tokens counted."""

import sys
import time
from collections.abc import Sequence
from typing import Any

import litellm
from minisweagent.exceptions import Submitted
from minisweagent.models.litellm_model import LitellmModel

from raypruner.bench.episode import CRASHED, Episode, Result
from raypruner.bench.protocols import FOCUS_NOTE, PRUNING_NOTE, protocol
from raypruner.bench.sandbox import sandbox
from raypruner.client.mini import PruningAgent, without_notes
from raypruner.logs.step import Message
from raypruner.pruning.prices import cached_share
from raypruner.support.errors import summary


class _BudgetSpent(Exception):
    pass


class _Model(LitellmModel):
    def __init__(self, episode: Episode, **config: Any) -> None:
        name = f"openai/{episode.model}"
        super().__init__(model_name=name, model_kwargs=episode.request, cost_tracking="ignore_errors", **config)
        self._episode, self.result, self.prompts = episode, Result(status=CRASHED), list[list[str]]()

    def _query(self, messages: list[dict[str, Any]], **options: Any) -> Any:
        if not self._episode.spend(0):
            raise _BudgetSpent
        started, result = time.monotonic(), self.result
        response = super()._query(messages, **options, **self._episode.connection)
        result.model_seconds += time.monotonic() - started
        if not response.usage.prompt_tokens:
            raise ValueError("the endpoint reports no token usage")
        result.calls += 1
        result.prompt_tokens += response.usage.prompt_tokens
        result.completion_tokens += response.usage.completion_tokens
        self.prompts.append([sys.intern(Message.from_dict(message).text()) for message in messages])
        self._episode.spend(response.usage.prompt_tokens + response.usage.completion_tokens)
        return response

    def _parse_actions(self, response: Any) -> list[dict[str, Any]]:
        message = response.choices[0].message
        is_answer = self._episode.benchmark != "swe-bench" and message.content and not message.tool_calls
        return [] if is_answer else super()._parse_actions(response)


class _Agent(PruningAgent):
    def execute_actions(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        if not message["extra"]["actions"]:
            ending = {"exit_status": "Submitted", "submission": message["content"]}
            raise Submitted({"role": "exit", "content": message["content"], "extra": ending})
        return super().execute_actions(message)


def run_agent(episode: Episode) -> tuple[Result, dict[str, Any]] | None:
    config, agent = protocol(episode.benchmark), None
    model = _Model(episode, **config["model"])
    result, writable = model.result, episode.benchmark == "swe-bench"
    try:
        with sandbox(episode.task, episode.sandbox, writable, config["environment"]) as environment:
            agent = _Agent(model, environment, client=episode.pruner, **_agent_settings(episode, config["agent"]))
            ending = agent.run(episode.task.text)
        result.status, result.answer = ending["exit_status"], ending["submission"]
    except _BudgetSpent:
        return None
    except litellm.exceptions.ContextWindowExceededError:  # what pruning is for, so an outcome and no fault
        result.status = "ContextWindowExceeded"
    except Exception as error:
        result.error = f"{type(error).__name__}: {summary(error)}".replace(episode.connection["api_key"], "***")
    if agent is None:
        return result, {}
    result.cached_tokens = round(result.prompt_tokens * cached_share(model.prompts, episode.cache))
    result.rereads, result.pruning_seconds = _rereads(agent.messages), agent.pruning.seconds
    result.outputs = dict(agent.pruning.outcomes) if episode.pruner else {}
    if result.error and agent.messages:  # its traceback may quote the key
        agent.messages[-1] = {"role": "exit", "content": result.error, "extra": {"exit_status": CRASHED}}
    return result, agent.serialize({"instance_id": episode.task.id})


def _agent_settings(episode: Episode, own: dict[str, Any]) -> dict[str, Any]:
    settings = {**own, "cost_limit": 0, "step_limit": episode.turns or own["step_limit"]}
    if episode.pruner is None:
        return settings | {"pruner_timing": "arrival", "pruner_min_chars": sys.maxsize}
    system = own["system_template"].rstrip() + PRUNING_NOTE + FOCUS_NOTE * episode.asks_focus
    return settings | episode.pruning | {"system_template": system}


def _rereads(messages: Sequence[dict[str, Any]]) -> int:
    """Commands that had been run before, with the same output."""
    commands, seen = dict[str, str](), []
    for message in messages:
        extra = message.get("extra", {})
        commands |= {action["tool_call_id"]: str(action["command"]) for action in extra.get("actions", ())}
        if extra.get("raw_output"):
            seen.append((without_notes(commands[message["tool_call_id"]]), extra["raw_output"]))
    return len(seen) - len(set(seen))
