"""The `raypruner` command."""

import sys

import typer

from raypruner.cluster.local import prepare_process
from raypruner.commands import evaluation, logs, pruning, services, serving, training
from raypruner.support.console import say
from raypruner.support.errors import UserError

app = typer.Typer(
    help="Prune the tool output of coding agents with a small head on a frozen LLM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold secrets
)
for group in (pruning, serving, logs, training, evaluation, services):
    for command in group.COMMANDS:
        app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        app(arguments, prog_name="raypruner")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
