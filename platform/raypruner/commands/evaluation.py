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
Page = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write the HTML page here. Default: in your own raypruner folder.")
]
# A pruner's figures mean little alone, and this one costs nothing.
_USUAL_BASELINES = ("truncation",)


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
    page: Page = None,
) -> None:
    """Measure heads and baselines: against labels, by the lines that the agent used later, and by a judge."""
    from raypruner.evaluation.eval_report import EvalReport
    from raypruner.evaluation.evaluate import EvalSettings, evaluate
    from raypruner.evaluation.page import page_location
    from raypruner.support.settings import load_settings

    if no_head and not baselines:
        raise UserError("--no-head leaves nothing to measure; add --baseline NAME")
    paths, overrides = _paths_and_overrides(arguments)
    if not paths:
        raise UserError("name the logs or records to read; a path with = in it needs ./ before it")
    overrides += as_overrides(threshold=threshold, recall=recall, budget=budget, timing=_timing(use_next_turn))
    settings, target = load_settings(EvalSettings, None, overrides), page_location(page) if page else None
    usual = () if settings.has_judge() else _USUAL_BASELINES  # a judge is paid for each pruner
    found = evaluate(
        paths, runs or (), settings, chosen_heads(heads, no_head, settings.head), baselines or usual, limit
    )
    EvalReport(found).show(settings, paths, {"runs": " ".join(runs or paths)[:500], "limit": limit}, as_json, target)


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
    use_next_turn: NextTurnOption = False,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many runs.")] = None,
    as_json: AsJson = False,
    page: Page = None,
) -> None:
    """Show what pruning would have saved on logged runs: net cost, tokens, use recall and re-reads."""
    from raypruner.evaluation.page import page_location
    from raypruner.evaluation.replay import ReplaySettings
    from raypruner.evaluation.replay_report import own_logs, replay_logs, show
    from raypruner.support.settings import load_settings

    paths, overrides = _paths_and_overrides(arguments or [])
    overrides += as_overrides(threshold=threshold, recall=recall, budget=budget, timing=_timing(use_next_turn))
    settings, target = load_settings(ReplaySettings, None, overrides), page_location(page) if page else None
    paths, chosen = paths or own_logs(), chosen_heads(heads, no_head, settings.head)
    report = replay_logs(paths, settings, chosen, baselines or _USUAL_BASELINES, limit)
    show(report, settings, paths, limit, as_json, target)


def _timing(use_next_turn: bool) -> str | None:
    return "next_turn" if use_next_turn else None


def _paths_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [argument for argument in arguments if re.match(r"[a-z][\w.]*=", argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


COMMANDS = (eval, replay, *savings.COMMANDS)
