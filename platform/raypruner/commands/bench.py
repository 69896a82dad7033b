"""The agent benchmarks."""

from typing import Annotated, Any, Literal

import typer

from raypruner.commands import options
from raypruner.support.settings import load_settings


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


COMMANDS = (bench,)
