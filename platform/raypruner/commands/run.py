"""The subcommand that puts the proxy in front of an agent."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from raypruner.commands.options import (
    BudgetOption,
    HeadOption,
    RecallOption,
    ThresholdOption,
    TimingOption,
    as_overrides,
)
from raypruner.support.errors import UserError

# Everything from the agent's name on is the agent's, --help included.
CONTEXT = {"allow_interspersed_args": False}


def run(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[KEY=VALUE]... AGENT [ARGUMENTS]...",
            help="Settings of the proxy; claude, codex, opencode or mini; and the agent's own arguments.",
        ),
    ],
    timing: TimingOption = None,
    head: HeadOption = None,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this model API in place of Anthropic's and OpenAI's.")
    ] = None,
    linger: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long the proxy waits for another run.")
    ] = 60,
) -> None:
    """Run a coding agent with its tool output pruned, and say what that saved."""
    from raypruner.launch.session import run_agent

    overrides = list(takewhile(lambda word: "=" in word and not Path(word).is_file(), words))
    if not (command := words[len(overrides) :]):
        raise UserError("name the agent after the settings, as in `raypruner run recall=0.95 claude`")
    makers = [f"upstreams.{name}={upstream}" for name in ("anthropic", "openai", "chatgpt") if upstream]
    options = as_overrides(timing=timing, head=head, threshold=threshold, recall=recall, budget=budget)
    overrides = ["upstream=auto", "mlflow_interval_s=0", *makers, *overrides, *options]
    raise typer.Exit(run_agent(command[0], command[1:], overrides, linger))


COMMANDS = (run,)
