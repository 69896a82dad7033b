"""The `raypruner` command."""

import sys

import typer

from raypruner.cluster.local import prepare_process
from raypruner.commands import evaluation, logs, pruning, run, services, serving, training
from raypruner.support.console import say
from raypruner.support.errors import UserError, require_extra
from raypruner.support.extras import advice

# These are refused before they start. Any other command names an extra when it first misses a module.
_EXTRA_OF_COMMAND = {
    **dict.fromkeys(("train", "sweep", "demo"), "train"),
    **dict.fromkeys(("register", "ui"), "mlflow"),
    "up": "ray",
    "bench": "bench",
}

app = typer.Typer(
    help="Prune the tool output of coding agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold secrets
)
app.command(context_settings=run.CONTEXT)(run.run)
for group in (pruning, serving, evaluation, logs, training, services):
    for command in group.COMMANDS:
        app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    name = words[0] if words else None
    if name != "run":  # the agent would inherit the variables
        prepare_process()
    try:
        if name in _EXTRA_OF_COMMAND and "--help" not in words:
            require_extra(_EXTRA_OF_COMMAND[name])
        app(arguments, prog_name="raypruner")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        if not (remedy := advice(error.name or "")):
            raise
        say(f"error: {remedy}")
        sys.exit(1)
