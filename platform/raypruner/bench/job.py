"""`raypruner bench`: run what is left, score it all, and report."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from raypruner.baselines import NEEDS_FOCUS
from raypruner.bench import scoring
from raypruner.bench.episode import Episode
from raypruner.bench.results import Arm, Results, load_arms
from raypruner.bench.settings import BenchSettings
from raypruner.bench.tasks import Benchmark, Task, load_tasks
from raypruner.evaluation.tables import publish
from raypruner.support.console import say
from raypruner.support.digest import digest
from raypruner.support.errors import UserError
from raypruner.support.llm import Llm, LlmSettings
from raypruner.support.storage import home, locate, make_private, naming_storage

_SCALES = {"oolong": "Oolong's accuracy in %", "swe-bench": "the % resolved"}


def run_bench(
    benchmark: Benchmark,
    settings: BenchSettings,
    heads: Sequence[str | None],
    baselines: Sequence[str],
    run_episodes: Callable[[Benchmark, BenchSettings, Results, str], None],
) -> dict[str, scoring.Row]:
    """All that can be checked is checked before the first token is paid for."""
    settings, storage = _completed(settings), locate(settings.storage) if settings.storage else make_private(home())
    api_key = settings.llm.api_key("llm")
    judge = Llm(settings.judge, "judge", storage / "answers") if benchmark.startswith("swe-qa") else None
    if judge:
        settings.judge.api_key("judge")
    tasks = load_tasks(benchmark, settings.data, settings.max_context_len, settings.limit)
    arms = load_arms(settings, heads, baselines)
    warnings = list(_seen_in_training(arms, tasks))
    for warning in warnings:
        say(warning)
    with naming_storage():
        results = Results(storage / "bench" / f"{benchmark}-{_identity(settings)}", arms, tasks)
        scoring.keep_reports(results, settings.reports)
        left = len(results.to_run())
        say(f"{benchmark}: {len(tasks)} tasks x {len(arms)} arms in {settings.sandbox.kind}, {left} to run")
        if left:
            run_episodes(benchmark, settings, results, api_key)
        if not (paired := results.paired_tasks()):
            raise UserError("no task has run in every arm yet; raise token_budget, and run the same command again")
        scores = {arm.name: _scores(benchmark, results, arm, judge) for arm in arms}
    rows = scoring.measure({arm.name: results.of(arm) for arm in arms}, scores, settings.prices)
    for name, row in rows.items():
        if row["pruner_faults"]:
            warnings.append(f"warning: {name} failed on {row['pruner_faults']} outputs, which stayed whole")
    heading = (
        f"{benchmark}, {len(paired)} of {len(tasks)} tasks. Means for a task, with the change from no pruning and its "
        f"paired 95% interval. The score is {_SCALES.get(benchmark, 'the mean of five grades from 1 to 10')}."
    )
    print(text := "\n\n".join([heading, scoring.as_text(rows), *warnings]))
    publish(benchmark, settings, [settings.data or "the hub's"], rows, text)
    say(f"read the trajectories with: raypruner steps {shlex.quote(str(results.folder / 'trajectories'))}")
    return rows


def episode_for(
    benchmark: Benchmark,
    task: Task,
    arm: Arm,
    settings: BenchSettings,
    api_key: str,
    budget: Callable[[int], bool],
    pruner: Any,
) -> Episode:
    llm = settings.llm
    request = {"extra_body": llm.extra} | ({} if llm.temperature is None else {"temperature": llm.temperature})
    connection = {"api_base": llm.url, "api_key": api_key, "timeout": llm.timeout_s, "max_retries": llm.retries}
    # An actor has the target already.
    target = {name: value for name, value in vars(settings.target()).items() if arm.url and value is not None}
    pruning = {"pruner_timing": settings.timing, "pruner_min_chars": settings.min_chars, "pruner_fields": target}
    shared = settings.sandbox, str(llm.model), request, connection, settings.turns, settings.cache, budget
    return Episode(benchmark, task, *shared, pruner, pruning, arm.baseline in NEEDS_FOCUS)


def _completed(settings: BenchSettings) -> BenchSettings:
    """Choose a sandbox, and use the agent's own model for Self-Prune."""
    sandbox, baseline = settings.sandbox.settled(), settings.baseline
    if "://" not in sandbox.repos and "@" not in sandbox.repos:  # workers have another working folder
        sandbox = sandbox.model_copy(update={"repos": str(Path(sandbox.repos).expanduser().resolve())})
    if not baseline.self_prune.url:
        own = LlmSettings(**settings.llm.model_dump(exclude={"extra"}, exclude_defaults=True))
        baseline = baseline.model_copy(update={"self_prune": own})
    return settings.model_copy(update={"sandbox": sandbox, "baseline": baseline})


def _identity(settings: BenchSettings) -> str:
    """Hash what all arms share, but not the endpoint's address, which may change while the model stays."""
    deciding = {"llm": {"model", "temperature", "extra"}, "sandbox": {"kind", "image"}, "turns": True, "cache": True}
    return digest(settings.model_dump(include=deciding, exclude_defaults=True))[:8]  # type: ignore[arg-type]


def _seen_in_training(arms: Sequence[Arm], tasks: Sequence[Task]) -> Iterator[str]:
    for arm in arms:
        if arm.url:
            yield f"warning: whether the head at {arm.name} was trained on these tasks cannot be checked"
        elif arm.head and (seen := [task.id for task in tasks if arm.head.was_trained_on(task.id)]):
            yield f"warning: {arm.name} was trained on {len(seen)} of these {len(tasks)} tasks, such as {seen[0]}"


def _scores(benchmark: Benchmark, results: Results, arm: Arm, judge: Llm | None) -> scoring.Scores:
    if judge:
        return scoring.judged(judge, results.paired_tasks(), results.of(arm))
    if benchmark == "oolong":
        return scoring.by_oolongs_rules(results.paired_tasks(), results.of(arm))
    command, scores = scoring.write_predictions(results, arm), scoring.resolved(results, arm)
    if None in scores:
        say(f"to score {arm.name}, run this, and then add its report to reports=[FILE,...]: {command}")
    return scores
