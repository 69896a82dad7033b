"""The `raypruner` command. Each subcommand imports what it needs, so that help is instant."""

import sys
from typing import Annotated

import typer

from raypruner.cluster.environment import prepare_process
from raypruner.console import say
from raypruner.errors import UserError
from raypruner.storage import locate

app = typer.Typer(
    help="Prune the tool output of coding agents with a small head on a frozen LLM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold secrets
)

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.")]
HeadOption = Annotated[
    str | None, typer.Option(metavar="REF", help="A folder, s3://, models:/ or hub id. Default: the newest registered.")
]
BackboneOption = Annotated[str | None, typer.Option(help="Where the head's backbone is now, if it has moved.")]
ThresholdOption = Annotated[float | None, typer.Option(help="Keep lines that score above it. Default: the head's.")]


@app.command()
def train(
    overrides: Overrides = None,
    config: Annotated[str, typer.Option(metavar="RECIPE", help="A recipe's name or a YAML file.")] = "small",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what the job would take.")] = False,
) -> None:
    """Prefill, train, evaluate and register a head. data=PATH names the labelled steps."""
    from raypruner.config import load_settings
    from raypruner.training.settings import JobSettings

    settings = load_settings(JobSettings, config, overrides or ())
    from raypruner.training import job

    if dry_run:
        print(job.dry_run(settings))
    else:
        job.run_job(settings)


@app.command()
def serve(
    overrides: Overrides = None,
    head: HeadOption = None,
    backbone: BackboneOption = None,
    threshold: ThresholdOption = None,
    port: int = 8000,
) -> None:
    """Host POST /prune and GET /health on loopback."""
    from raypruner.config import load_settings
    from raypruner.serving.run import serve_until_interrupted
    from raypruner.serving.settings import ServeSettings

    options = _as_overrides(head=head, backbone=backbone, threshold=threshold)
    serve_until_interrupted(load_settings(ServeSettings, None, [*(overrides or ()), *options]), port)


@app.command()
def prune(
    overrides: Overrides = None,
    steps: Annotated[str | None, typer.Option(metavar="FILE", help="Answer each record, as JSON Lines.")] = None,
    goal: Annotated[str | None, typer.Option(help="Prune standard input for this task.")] = None,
    command: Annotated[str, typer.Option(help="With --goal: the command that made the input.")] = "",
    head: HeadOption = None,
    backbone: BackboneOption = None,
    threshold: ThresholdOption = None,
) -> None:
    """Prune without Ray: the records of a file, or standard input."""
    if (steps is None) == (goal is None):
        raise UserError("give either --steps FILE, or --goal TEXT with the output on standard input")
    from raypruner.config import load_settings
    from raypruner.serving import offline
    from raypruner.serving.settings import PruneSettings

    options = _as_overrides(head=head, backbone=backbone, threshold=threshold)
    settings = load_settings(PruneSettings, None, [*(overrides or ()), *options])
    if steps is not None:
        offline.prune_records(steps, settings)
    else:
        offline.prune_standard_input(goal or "", command, settings)


@app.command()
def demo() -> None:
    """Train on the bundled sample, and prune one output through the live endpoint."""
    from raypruner.demo import run_demo

    run_demo()


@app.command()
def register(run_folder: str, overrides: Overrides = None) -> None:
    """Log and register a run that finished while MLflow was down. Takes mlflow.* settings."""
    from raypruner.config import load_settings
    from raypruner.tracking.runs import register_saved_run
    from raypruner.training.settings import JobSettings

    settings = load_settings(JobSettings, None, overrides or ())
    say(f"registered as {register_saved_run(locate(run_folder), settings.mlflow)}")


@app.command()
def up(port: int = 6379, dashboard_port: int = 8265) -> None:
    """Start a Ray cluster on loopback, with this folder as its jobs' working directory."""
    from raypruner.cluster import local

    cluster = local.up(port, dashboard_port)
    say(f"Ray is up, dashboard at {cluster.dashboard}. Next: ray job submit jobs/train.py")


@app.command()
def down() -> None:
    """Stop the cluster that `up` started here, and no other."""
    from raypruner.cluster import local

    say("Ray is down" if local.down() else "no cluster was started here")


@app.command()
def ui(port: int = 5000) -> None:
    """Open the MLflow UI on the local store."""
    from raypruner.tracking.ui import open_until_interrupted

    open_until_interrupted(port)


def _as_overrides(**options: object) -> list[str]:
    return [f"{name}={value}" for name, value in options.items() if value is not None]


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        app(arguments, prog_name="raypruner")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
