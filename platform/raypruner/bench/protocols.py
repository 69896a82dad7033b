"""What the agent is told and allowed in each benchmark, as a configuration of mini-swe-agent."""

from typing import Any

import yaml
from minisweagent.config import builtin_config_dir

from raypruner.bench.tasks import Benchmark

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
