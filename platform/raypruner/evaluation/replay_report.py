"""`raypruner replay`: what pruning would have saved on logged runs."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from raypruner.baselines.headroom import Headroom
from raypruner.evaluation.contenders import check_baselines, load_contenders
from raypruner.evaluation.replay import Prompt, Replay, ReplaySettings, Totals, masked, pruned, rewritten, summarise
from raypruner.evaluation.tables import markdown, publish
from raypruner.logs.reading import read_runs
from raypruner.pruning.originals import Originals
from raypruner.pruning.policy import Policy
from raypruner.support.console import Ticker, say
from raypruner.support.errors import UserError, summary

CAVEAT = (
    "Replay keeps the agent's logged messages, so it cannot show how pruning would change the agent's behaviour. "
    "It charges a re-read only where the agent wrote a hidden line out, so judge a cost together with its use recall."
)
_HEADER = ("Pruner", "Net cost", "Prompt tokens", "Use recall", "Re-reads", "Runs dearer", "Over 2% dearer")
Rows = dict[str, Totals]


@dataclass
class Report:
    pruners: Rows
    providers: dict[str, Rows]
    unpriced: list[str] = field(default_factory=list)
    """These models have no listed prices."""


def own_logs() -> list[str]:
    """Find the folders in which Claude Code and Codex keep this user's sessions."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    codex = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    folders = [claude / "projects", codex / "sessions", codex / "archived_sessions"]
    if found := [str(folder) for folder in folders if any(folder.rglob("*.jsonl*"))]:
        say(f"reading your own logs in {', '.join(found)}")
        return found
    raise UserError(f"found no logs in {folders[0]} or {folders[1]}; name the logs to read")


def replay_logs(
    paths: Sequence[str],
    settings: ReplaySettings,
    heads: Sequence[str | None],
    baselines: Sequence[str],
    limit: int | None,
) -> Report:
    """Measure each pruner, and always `none` and `masking`."""
    check_baselines(baselines, ["masking", "headroom"])
    runs = islice(read_runs(paths), limit)
    first = list(islice(runs, 1))  # before any model loads, so that a wrong path fails at once
    count_tokens = _token_counter(settings.tokenizer) if settings.tokenizer else None
    ways: dict[str, Callable[[Replay], Iterable[Prompt]]] = {"masking": partial(masked, keeps=settings.masking_keeps)}
    if headroom := Headroom() if "headroom" in baselines else None:
        ways["headroom"] = partial(rewritten, rewrite=headroom.rewrite)
    contenders = load_contenders(settings, heads, [name for name in baselines if name not in ("none", *ways)])
    for one in contenders:
        policy = Policy(settings, one.pruner.reason_to_skip, settings.guards, Originals.pretended())
        ways[one.name] = partial(pruned, policy=policy, choose=one.choose)

    totals: dict[str, dict[str, list[Totals]]] = defaultdict(lambda: defaultdict(list))
    ticker, unpriced = Ticker(), set()
    for number, run in enumerate(chain(first, runs), 1):
        replay = Replay(run, settings, count_tokens)
        of_provider = totals[replay.tariff.provider or ("Other models" if replay.model else "No model named")]
        of_provider["none"].append(replay.unpruned)
        for name, prompts in ways.items():
            of_provider[name].append(replay.measure(prompts(replay)))
        if not replay.tariff.listed and settings.prices.input is None:
            unpriced.add(replay.model or "runs that name no model")
        ticker.say(f"replayed {number} runs")

    rows = {name: summarise(chain(*(group[name] for group in totals.values()))) for name in ("none", *ways)}
    if not rows["none"].get("turns"):
        raise UserError(f"{', '.join(paths)}: no run has a turn to replay")
    for one in contenders:
        rows[one.name] |= {"seconds": one.seconds, **one.counts}
    if headroom:
        rows["headroom"] |= {"seconds": headroom.seconds, "read": headroom.outputs}
    providers = {name: {way: summarise(runs) for way, runs in group.items()} for name, group in sorted(totals.items())}
    return Report(rows, providers, sorted(unpriced))


def show(report: Report, settings: ReplaySettings, paths: Sequence[str], as_json: bool) -> None:
    groups = report.providers | ({"In all": report.pruners} if len(report.providers) > 1 else {})
    times = [
        f"{name} took {row['seconds']:.1f} s, {1000 * row['seconds'] / row['read']:.0f} ms an output."
        for name, row in report.pruners.items()
        if row.get("read")
    ]
    unpriced = f"The default prices stand in for {', '.join(report.unpriced)}; `model=` or `prices.*` set others."
    parts = [*(_section(*group) for group in groups.items()), " ".join(times), report.unpriced and unpriced, CAVEAT]
    text = "\n\n".join(str(part) for part in parts if part)
    print(json.dumps({**vars(report), "note": CAVEAT}) if as_json else text)
    for name, row in report.pruners.items():
        if row.get("failed"):
            say(f"warning: {name} failed on {row['failed']} of {row['read']} outputs, which stayed whole")
    publish("replay", settings, paths, report.pruners, text)


def _section(title: str, rows: Rows) -> str:
    whole = rows["none"]
    heading = f"{title}: {whole['runs']:,.0f} runs, {whole['turns']:,.0f} turns, {whole['uses']:,.0f} uses of lines."
    check = "The logs hold no billed usage, so sizes are estimated from the text."
    if "modelled_over_logged" in whole:
        check = (
            f"With no pruning, the modelled bill is ${whole['modelled_cost']:,.2f} and the logged one "
            f"${whole['logged_cost']:,.2f} ({whole['modelled_over_logged'] - 1:+.1%})."
        )
    return f"{heading}\n{check}\n\n{markdown(_HEADER, [[name, *_cells(row)] for name, row in rows.items()])}"


def _cells(row: Totals) -> list[str]:
    def changed(name: str, form: str) -> str:
        saved = row.get(f"{name}_saved")
        return form.format(row[name]) + (f" ({-saved:+.1%})" if saved else "")

    def share(name: str) -> str:
        return f"{row[name]:.1%}" if name in row else "-"

    amounts = [changed("cost", "${:,.2f}"), changed("prompt_tokens", "{:,.0f}")]
    return [*amounts, share("use_recall"), f"{row['rereads']:,.0f}", share("dearer_share"), share("much_dearer_share")]


def _token_counter(name: str) -> Callable[[str], int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        path = Path(name, "tokenizer.json") if Path(name).is_dir() else hf_hub_download(name, "tokenizer.json")
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the hub client raises its own, and tokenizers a bare Exception
        raise UserError(f"tokenizer: cannot load {name}: {summary(error)}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(
        tokenizer.encode_batch_fast([text.encode(errors="replace").decode()], add_special_tokens=False)[0]
    )
