"""The agent benchmarks."""

from typing import Annotated, Any, Literal

import typer

from raypruner.commands.options import (
    Baselines,
    BudgetOption,
    Heads,
    NoHead,
    Overrides,
    RecallOption,
    ThresholdOption,
    as_overrides,
    chosen_heads,
)


def bench(
    benchmark: Annotated[Literal["swe-qa", "swe-qa-pro", "oolong", "swe-bench"], typer.Argument()],
    overrides: Overrides = None,
    heads: Heads = None,
    baselines: Baselines = None,
    no_head: NoHead = False,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
) -> None:
    """Run a live agent on a benchmark, with and without pruning. Needs llm.url=URL llm.model=NAME."""
    from raypruner.bench.job import run_bench
    from raypruner.bench.settings import BenchSettings
    from raypruner.support.settings import load_settings

    options = as_overrides(threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(BenchSettings, None, [*(overrides or ()), *options])
    run_bench(benchmark, settings, chosen_heads(heads, no_head, settings.head), baselines or (), episodes_on_ray)


def episodes_on_ray(*arguments: Any) -> None:
    from raypruner.cluster.session import ray_session

    with ray_session():
        from raypruner.cluster.bench import run_episodes  # imports Ray, which must wait for its environment

        run_episodes(*arguments)


COMMANDS = (bench,)
