"""Subcommands that measure a pruner."""

import re
from typing import Annotated

import typer

from raypruner.commands import savings
from raypruner.commands.options import (
    Baselines,
    BudgetOption,
    Heads,
    NextTurnOption,
    NoHead,
    RecallOption,
    ThresholdOption,
    as_overrides,
    chosen_heads,
)
from raypruner.support.errors import UserError

Arguments = Annotated[list[str], typer.Argument(metavar="PATH... [KEY=VALUE]...", help="Logs or records; settings.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


def eval(
    arguments: Arguments,
    runs: Annotated[list[str] | None, typer.Option(metavar="LOGS", help="Whole runs, for use recall.")] = None,
    heads: Heads = None,
    baselines: Baselines = None,
    no_head: NoHead = False,
    use_next_turn: NextTurnOption = False,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many outputs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure heads and baselines: against labels, by the lines that the agent used later, and by a judge."""
    from raypruner.evaluation.eval_report import EvalReport
    from raypruner.evaluation.evaluate import EvalSettings, evaluate
    from raypruner.support.settings import load_settings

    if no_head and not baselines:
        raise UserError("--no-head leaves nothing to measure; add --baseline NAME")
    paths, overrides = _paths_and_overrides(arguments)
    if not paths:
        raise UserError("name the logs or records to read; a path with = in it needs ./ before it")
    overrides += as_overrides(threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(EvalSettings, None, overrides)
    chosen = chosen_heads(heads, no_head, settings.head)
    found = evaluate(paths, runs or (), settings, chosen, baselines or (), use_next_turn, limit)
    EvalReport(found).show(settings, paths, as_json)


def replay(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]... [KEY=VALUE]...", help="Logs, by default your Claude Code's and Codex's; settings."
        ),
    ] = None,
    heads: Heads = None,
    baselines: Baselines = None,
    no_head: NoHead = False,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many runs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what pruning would have saved on logged runs: net cost, tokens, use recall and re-reads."""
    from raypruner.evaluation.replay import ReplaySettings
    from raypruner.evaluation.replay_report import own_logs, replay_logs, show
    from raypruner.support.settings import load_settings

    paths, overrides = _paths_and_overrides(arguments or [])
    overrides += as_overrides(threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(ReplaySettings, None, overrides)
    paths, chosen = paths or own_logs(), chosen_heads(heads, no_head, settings.head)
    show(replay_logs(paths, settings, chosen, baselines or (), limit), settings, paths, as_json)


def _paths_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [argument for argument in arguments if re.match(r"[a-z][\w.]*=", argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


COMMANDS = (eval, replay, *savings.COMMANDS)
