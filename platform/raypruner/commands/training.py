"""Subcommands that make heads."""

from pathlib import Path
from typing import Annotated

import typer

from raypruner.commands.options import Overrides
from raypruner.support.console import say
from raypruner.support.settings import load_settings
from raypruner.support.storage import locate


def train(
    overrides: Overrides = None,
    config: Annotated[str, typer.Option(metavar="RECIPE", help="A recipe's name or a YAML file.")] = "default",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what the job would take.")] = False,
) -> None:
    """Prefill, train, evaluate and register a head. data=PATH names raw logs or labelled steps."""
    from raypruner.training.settings import JobSettings

    settings = load_settings(JobSettings, config, overrides or ())
    from raypruner.cluster import jobs
    from raypruner.cluster.fan_out import ray_fan_out
    from raypruner.training import job

    if dry_run:
        with ray_fan_out(settings.labels.ray) as fan_out:
            print(job.dry_run(settings, fan_out))
    else:
        jobs.run_job(settings)


def sweep(
    overrides: Overrides = None,
    config: Annotated[str, typer.Option(metavar="SPACE", help="A search space's name or a YAML file.")] = "ablation",
) -> None:
    """Train a head for each variant in a search space, and compare them in MLflow. Run it again to resume."""
    from raypruner.training.sweep.space import SweepSettings

    settings = load_settings(SweepSettings, config, overrides or ())
    from raypruner.cluster.jobs import run_sweep

    run_sweep(settings, Path(config).stem)


def demo() -> None:
    """Train on the bundled sample, and prune one output through the live endpoint."""
    from raypruner.commands.demo import run_demo

    run_demo()


def register(run_folder: str, overrides: Overrides = None) -> None:
    """Log and register a run that finished while MLflow was down. Takes mlflow.* settings."""
    from raypruner.tracking.runs import register_saved_run
    from raypruner.training.settings import JobSettings

    settings = load_settings(JobSettings, None, overrides or ())
    say(f"registered as {register_saved_run(locate(run_folder), settings.mlflow)}")


COMMANDS = (train, sweep, demo, register)
