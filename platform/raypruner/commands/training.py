"""Subcommands that run jobs on Ray: they make heads, or try them with a live agent."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from raypruner.commands import options
from raypruner.support.console import say
from raypruner.support.settings import load_settings
from raypruner.support.storage import locate

_RECIPE = "A recipe's name or a YAML file. Default: default, or line if a setting is about a backbone."


def train(
    overrides: options.Overrides = None,
    config: Annotated[str | None, typer.Option(metavar="RECIPE", help=_RECIPE)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what the job would take.")] = False,
) -> None:
    """Prefill, train, evaluate and register a head. data=PATH names raw logs or labelled steps."""
    from raypruner.training.settings import JobSettings

    names_backbone = any(text.startswith(("backbone.", "context.", "sharding.")) for text in overrides or ())
    settings = load_settings(JobSettings, config or ("line" if names_backbone else "default"), overrides or ())
    from raypruner.cluster.jobs import run_job

    run_job(settings, dry_run)


def sweep(
    overrides: options.Overrides = None,
    config: Annotated[str, typer.Option(metavar="SPACE", help="A search space's name or a YAML file.")] = "ablation",
) -> None:
    """Train a head for each variant in a search space, and compare them in MLflow. Run it again to resume."""
    from raypruner.training.sweep.space import SweepSettings

    settings = load_settings(SweepSettings, config, overrides or ())
    from raypruner.cluster.jobs import run_sweep

    run_sweep(settings, Path(config).stem)


def register(run_folder: str, overrides: options.Overrides = None) -> None:
    """Log and register a run that finished while MLflow was down. Takes mlflow.* settings."""
    from raypruner.tracking.runs import register_saved_run
    from raypruner.training.settings import JobSettings

    settings = load_settings(JobSettings, None, overrides or ())
    say(f"registered as {register_saved_run(locate(run_folder), settings.mlflow)}")


def bench(
    benchmark: Annotated[Literal["swe-qa", "swe-qa-pro", "oolong", "swe-bench"], typer.Argument()],
    overrides: options.Overrides = None,
    heads: options.Heads = None,
    baselines: options.Baselines = None,
    no_head: options.NoHead = False,
    threshold: options.ThresholdOption = None,
    recall: options.RecallOption = None,
    budget: options.BudgetOption = None,
) -> None:
    """Run a live agent on a benchmark, with and without pruning. Needs llm.url=URL llm.model=NAME."""
    from raypruner.bench.job import run_bench
    from raypruner.bench.settings import BenchSettings

    target = options.as_overrides(threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(BenchSettings, None, [*(overrides or ()), *target])
    chosen = options.chosen_heads(heads, no_head, settings.head)
    run_bench(benchmark, settings, chosen, baselines or (), episodes_on_ray)


def episodes_on_ray(*arguments: Any) -> None:
    from raypruner.cluster.session import ray_session

    with ray_session():
        from raypruner.cluster.bench import run_episodes  # imports Ray, which must wait for its environment

        run_episodes(*arguments)


COMMANDS = (train, sweep, register, bench)
