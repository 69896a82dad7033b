"""The `raypruner` command."""

import gc
import sys
from importlib import import_module

import typer

from raypruner.support.console import say
from raypruner.support.environment import prepare_process
from raypruner.support.errors import UserError, require_extra
from raypruner.support.extras import advice

# These are refused before they start. Any other command names an extra when it first misses a module.
_EXTRA_OF_COMMAND = {
    **dict.fromkeys(("train", "sweep", "demo"), "train"),
    **dict.fromkeys(("register", "ui"), "mlflow"),
    "up": "ray",
    "bench": "bench",
}
# At Python 3.11's default of 700, the collector takes a tenth of the time that imports take.
_NEW_OBJECTS_TO_COLLECT = 20_000
_GROUPS = ("run", "pruning", "serving", "evaluation", "logs", "training", "services")


def _app_for(name: str | None) -> typer.Typer:
    """Load the modules of `commands` only as far as the one that has this command, so that it starts sooner."""
    app = typer.Typer(
        help="Prune the tool output of coding agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they print local variables, which may hold secrets
    )
    app.callback()(lambda: None)  # or an app with one command would not take that command's name
    for group in _GROUPS:
        module = import_module(f"raypruner.commands.{group}")
        for command in module.COMMANDS:
            app.command(context_settings=getattr(module, "CONTEXT", None))(command)
        if name in (command.__name__.replace("_", "-") for command in module.COMMANDS):
            break
    return app


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(_NEW_OBJECTS_TO_COLLECT)
    words = sys.argv[1:] if arguments is None else arguments
    name = words[0] if words else None
    if name != "run":  # the agent would inherit the variables
        prepare_process()
    try:
        if name in _EXTRA_OF_COMMAND and "--help" not in words:
            require_extra(_EXTRA_OF_COMMAND[name])
        _app_for(name)(arguments, prog_name="raypruner")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        if not (remedy := advice(error.name or "")):
            raise
        say(f"error: {remedy}")
        sys.exit(1)
