"""`raypruner replay`: what pruning would have saved on logged runs."""

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path

from raypruner.baselines.headroom import Headroom
from raypruner.evaluation.contenders import check_baselines, load_contenders
from raypruner.evaluation.findings import Findings, Table, timing_name
from raypruner.evaluation.replay import Prompt, Replay, ReplaySettings, Totals, masked, rewritten, summarise
from raypruner.evaluation.tables import publish
from raypruner.evaluation.whole_runs import Way, WholeRuns
from raypruner.logs.locations import find_files
from raypruner.logs.reading import read_runs
from raypruner.support.console import Progress, counted, say
from raypruner.support.errors import UserError, summary
from raypruner.support.extras import is_installed
from raypruner.support.prefetch import started
from raypruner.support.storage import Location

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
    unpriced: list[str]
    """These models have no listed prices."""
    findings: Findings
    pinned: dict[str, str | None]


def own_logs() -> list[str]:
    """Return patterns for this user's Claude Code and Codex sessions, which lie among notes and other files."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    codex = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    folders, found = [claude / "projects", codex / "sessions", codex / "archived_sessions"], {}
    for folder in folders:
        with suppress(UserError):  # it holds none
            find_files(pattern := str(Path(glob.escape(str(folder)), "**", "*.jsonl*")))
            found[str(folder)] = pattern
    if found:
        say(f"reading your own logs in {', '.join(found)}")
        return list(found.values())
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
    runs = started(islice(read_runs(paths, None if limit else "replaying"), limit))
    count_tokens = _token_counter(settings.tokenizer) if settings.tokenizer else None
    ways: dict[str, Way] = {}
    if headroom := Headroom() if "headroom" in baselines else None:
        ways["headroom"] = partial(rewritten, rewrite=headroom.rewrite)
    ways["masking"] = partial(masked, keeps=settings.masking_keeps)
    ways["none"] = lambda replay: [Prompt(on_arrival=settings.timing != "next_turn")] * len(replay.turns)
    contenders = load_contenders(settings, heads, [name for name in baselines if name not in ways])

    found, providers, unpriced, unpruned = WholeRuns(settings, contenders, ways), [], set(), []
    for run in Progress("replaying", limit or 0, "runs").over(runs):
        found.add(replay := Replay(run, settings, count_tokens))
        unpruned.append(replay.unpruned | found.totals["none"][-1])
        providers.append(replay.tariff.provider or ("Other models" if replay.model else "No model named"))
        if not replay.tariff.listed and settings.prices.input is None:
            unpriced.add(replay.model or "runs that name no model")

    def rows_of(chosen: Sequence[bool]) -> Rows:
        return {name: summarise(compress(runs, chosen)) for name, runs in (found.totals | {"none": unpruned}).items()}

    rows = rows_of([True] * len(providers))
    if not rows["none"].get("turns"):
        raise UserError(f"{', '.join(paths)}: no run has a turn to replay")
    for one in contenders:
        rows[one.name] |= {"seconds": one.seconds, **one.counts}
    if headroom:
        rows["headroom"] |= {"seconds": headroom.seconds, "read": headroom.outputs}
    groups = {name: rows_of([one == name for one in providers]) for name in sorted(set(providers))}
    findings = Findings(
        "replay",
        timing_name(settings.timing),
        [found.comparison("cost", "the bill")],
        [_table(*group) for group in (groups | ({"In all": rows} if len(groups) > 1 else {})).items()],
        _notes(rows, sorted(unpriced)),
        found.examples,
        [one.name for one in contenders],
    )
    return Report(rows, groups, sorted(unpriced), findings, {one.name: one.pinned for one in contenders})


def show(
    report: Report,
    settings: ReplaySettings,
    paths: Sequence[str],
    limit: int | None,
    as_json: bool,
    page: Location | None,
) -> None:
    findings, rows = report.findings, report.pruners
    figures = {"pruners": rows, "providers": report.providers, "unpriced": report.unpriced, "note": CAVEAT}
    findings.show(figures if as_json else None, page)
    for name, row in rows.items():
        if row.get("failed"):
            say(f"warning: {name} failed on {row['failed']} of {row['read']} outputs, which stayed whole")

    def write_page(folder: Path) -> None:
        # The logs are one person's, and MLflow may be a team's.
        (folder / "replay.html").write_text(replace(findings, examples=None).html(), encoding="utf-8")

    if is_installed("mlflow"):
        rows = {report.pinned.get(name) or name: row for name, row in rows.items()}
        publish("replay", settings, paths, rows, findings.text(), write_page, findings.timing, {"limit": limit})


def _notes(rows: Rows, unpriced: Sequence[str]) -> list[str]:
    times = " ".join(
        f"{name} took {row['seconds']:.1f} s, {1000 * row['seconds'] / row['read']:.0f} ms an output."
        for name, row in rows.items()
        if row.get("read")
    )
    prices = f"Other prices stand in for {', '.join(unpriced)}; model=NAME or prices.* set yours."
    return list(filter(None, [times, prices if unpriced else "", CAVEAT]))


def _table(title: str, rows: Rows) -> Table:
    whole = rows["none"]
    sizes = counted(whole["runs"], "run"), counted(whole["turns"], "turn"), counted(whole["uses"], "used line")
    check = "The logs hold no billed usage, so sizes are estimated from the text."
    if "modelled_over_logged" in whole:
        check = (
            f"With no pruning, the modelled bill is ${whole['modelled_cost']:,.2f} and the logged one "
            f"${whole['logged_cost']:,.2f} ({whole['modelled_over_logged'] - 1:+.1%})."
        )
    return Table(
        f"{title}: {', '.join(sizes)}.\n{check}", _HEADER, [[name, *_cells(row)] for name, row in rows.items()]
    )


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
