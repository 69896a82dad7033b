"""The `prune` command, whose work is imported only when it runs."""

import gc
from typing import Annotated

import typer

from raypruner.commands.options import (
    BackboneOption,
    BudgetOption,
    HeadOption,
    NextTurnOption,
    Overrides,
    RecallOption,
    ThresholdOption,
    as_overrides,
)
from raypruner.support.errors import UserError


def prune(
    overrides: Overrides = None,
    steps: Annotated[str | None, typer.Option(metavar="FILE", help="Answer each record, as JSON Lines.")] = None,
    goal: Annotated[str | None, typer.Option(help="Prune standard input for this task.")] = None,
    command: Annotated[str, typer.Option(help="With --goal: the command that made the input.")] = "",
    head: HeadOption = None,
    backbone: BackboneOption = None,
    use_next_turn: NextTurnOption = False,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
) -> None:
    """Prune standard input, or the records of a file, with no server."""
    if (steps is None) == (goal is None):
        raise UserError("give either --steps FILE, or --goal TEXT with the output on standard input")
    if use_next_turn and steps is None:
        raise UserError("--use-next-turn: needs --steps, whose records hold the next turn")
    from raypruner.commands import prune_offline as offline
    from raypruner.support.settings import load_settings
    from raypruner.tracking.prune_settings import PruneSettings

    options = as_overrides(head=head, backbone=backbone, threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(PruneSettings, None, [*(overrides or ()), *options])
    if steps is not None:
        offline.prune_records(steps, settings, use_next_turn)
    else:
        offline.prune_standard_input(goal or "", command, settings)
    gc.freeze()  # or Python would spend a tenth of a second on garbage as it exits


COMMANDS = (prune,)
