"""`raypruner replay`: what pruning would have saved on logged runs."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from raypruner.evaluation.contenders import check_baselines, load_contenders
from raypruner.evaluation.replay import Replay, ReplaySettings
from raypruner.evaluation.tables import markdown, publish
from raypruner.logs.reading import read_runs
from raypruner.pruning.policy import Policy
from raypruner.support.console import Ticker, say
from raypruner.support.errors import UserError, summary

CAVEAT = "Replay keeps the agent's logged messages, so it cannot show how pruning would change the agent's behaviour."
_HEADER = ("Pruner", "Prompt tokens", "Cost, automatic cache", "Cost, breakpoints", "Use recall", "Pruning time")
Row = dict[str, float]


def replay_logs(
    paths: Sequence[str],
    settings: ReplaySettings,
    heads: Sequence[str | None],
    baselines: Sequence[str],
    limit: int | None,
) -> dict[str, Row]:
    """Totals over the runs for each pruner, and always for `none` and `masking`."""
    check_baselines(baselines, ["masking"])
    runs = islice(read_runs(paths), limit)
    run = next(runs, None)  # before any model loads, so that a wrong path fails at once
    count_tokens = _token_counter(settings.tokenizer)
    contenders = load_contenders(settings, heads, [name for name in baselines if name not in ("none", "masking")])
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    ticker = Ticker()
    while run:
        replay = Replay(run, settings, count_tokens)
        totals["none"].update(replay.unpruned())
        totals["masking"].update(replay.masked())
        for contender in contenders:
            totals[contender.name].update(
                replay.pruned(Policy(settings, contender.pruner.reason_to_skip), contender.choose)
            )
        ticker.say(f"replayed {totals['none']['runs']} runs")
        run = next(runs, None)
    if not totals["none"]["prompt_tokens"]:
        raise UserError(f"{', '.join(paths)}: no run has a turn to replay")
    spent = {one.name: {"seconds": one.seconds, **one.counts} for one in contenders}
    return {name: _row(total, totals["none"]) | spent.get(name, {}) for name, total in totals.items()}


def show(rows: dict[str, Row], settings: ReplaySettings, paths: Sequence[str], as_json: bool) -> None:
    whole = rows["none"]
    heading = f"{whole['runs']} runs, {whole['turns']} turns, {whole['uses']} later uses of lines."
    text = f"{heading}\n\n{markdown(_HEADER, [[name, *_cells(row)] for name, row in rows.items()])}\n\n{CAVEAT}"
    print(json.dumps({"pruners": rows, "note": CAVEAT}) if as_json else text)
    for name, row in rows.items():
        if row.get("failed"):
            say(f"warning: {name} failed on {row['failed']} of {row['read']} outputs, which stayed whole")
    publish("replay", settings, paths, rows, text)


def _row(total: Counter[str], whole: Counter[str]) -> Row:
    saved = {
        f"{name}_saved": 1 - total[name] / whole[name]
        for name in ("prompt_tokens", "automatic", "breakpoints")
        if whole[name]
    }
    return {**total, "uses": total["uses"], **saved} | (
        {"use_recall": total["uses_kept"] / total["uses"]} if total["uses"] else {}
    )


def _cells(row: Row) -> list[str]:
    def changed(name: str, form: str) -> str:
        saved = row.get(f"{name}_saved")
        return form.format(row[name]) + (f" ({-saved:+.1%})" if saved else "")

    time = f"{row['seconds']:.1f} s, {row['seconds'] / row['read']:.2f} s an output" if row.get("read") else "-"
    recall = f"{row['use_recall']:.1%}" if "use_recall" in row else "-"
    return [
        changed("prompt_tokens", "{:,}"),
        *(changed(c, "${:.2f}") for c in ("automatic", "breakpoints")),
        recall,
        time,
    ]


def _token_counter(name: str) -> Callable[[str], int]:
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
