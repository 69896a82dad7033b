"""mini-swe-agent on one task: what it is told and allowed, and its tokens counted."""

import sys
import time
from collections.abc import Sequence
from typing import Any

import litellm
import yaml
from minisweagent.config import builtin_config_dir
from minisweagent.exceptions import Submitted
from minisweagent.models.litellm_model import LitellmModel

from raypruner.bench.episode import CRASHED, Episode, Result
from raypruner.bench.sandbox import sandbox
from raypruner.bench.tasks import Benchmark
from raypruner.client.mini import PruningAgent, without_notes
from raypruner.logs.step import Message
from raypruner.pruning.cache import cached_share
from raypruner.support.errors import summary

_READING = (
    "You answer a question about {subject}. The bash tool runs a command there; files are read-only, there is no "
    "network, and each command starts a new shell. When you know enough, reply without a tool call: that reply is "
    "your answer. {form}"
)
_CODE = _READING.format(
    subject="the repository in the current folder",
    form="Make it complete, and name the files and functions that it rests on.",
)
_DATA = _READING.format(
    subject="the file data.txt in the current folder",
    form="End it with one line in the form that the question asks for.",
)
_OBSERVATION = """\
{% if output.exception_info %}<exception>{{ output.exception_info }}</exception>
{% endif %}<returncode>{{ output.returncode }}</returncode>
<output>
{% if output.output | length > 8000 %}{{ output.output[:4000] }}
[{{ output.output | length - 6000 }} characters left out]
{{ output.output[-2000:] }}{% else %}{{ output.output }}{% endif %}</output>"""

# The only words in which arms differ.
PRUNING_NOTE = (
    "\n\nLong outputs may be pruned; each gap then reads `(filtered N lines: A-B)`. "
    "To keep an output whole, end the command with the comment `# unpruned`."
)
FOCUS_NOTE = " Otherwise end it with a comment that says what you look for: `# context_focus_question: QUESTION`."


def protocol(benchmark: Benchmark) -> dict[str, dict[str, Any]]:
    if benchmark == "swe-bench":
        theirs = yaml.safe_load((builtin_config_dir / "benchmarks" / "swebench.yaml").read_bytes())
        return {
            "agent": theirs["agent"],
            "model": {name: theirs["model"][name] for name in ("observation_template", "format_error_template")},
            "environment": {name: theirs["environment"][name] for name in ("timeout", "env")},
        }
    system = _DATA if benchmark == "oolong" else _CODE
    return {
        "agent": {"system_template": system, "instance_template": "<task>\n{{ task }}\n</task>", "step_limit": 50},
        "model": {"observation_template": _OBSERVATION},
        "environment": {"timeout": 30, "env": {"PAGER": "cat"}},
    }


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
    """Count the commands that had been run before, with the same output."""
    commands, seen = dict[str, str](), []
    for message in messages:
        extra = message.get("extra", {})
        commands |= {action["tool_call_id"]: str(action["command"]) for action in extra.get("actions", ())}
        if extra.get("raw_output"):
            seen.append((without_notes(commands[message["tool_call_id"]]), extra["raw_output"]))
    return len(seen) - len(set(seen))
