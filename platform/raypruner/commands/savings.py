"""Subcommands that show what was saved."""

import json
from typing import Annotated, Any

import typer

from raypruner.commands.options import Overrides
from raypruner.support.addresses import URL_VARIABLE

_SHOWN_ROWS = 20


def savings(
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every day and run.")] = False,
    url: Annotated[
        str | None, typer.Option(envvar=URL_VARIABLE, help="Ask this running server, in place of your own store.")
    ] = None,
) -> None:
    """Show what pruning has saved, by day and by run. No server needs to be running."""
    if url:
        from raypruner.client.control import ask

        summary = ask(url, "GET", "/raypruner/savings", params={"runs": "true"})
    else:
        from raypruner.proxy.savings_log import full_summary, read_runs, reading_store

        with reading_store(overrides or ()) as store:
            summary = full_summary(store.totals(), read_runs(store))
    print(json.dumps(summary, indent=1) if as_json else _report(summary))


def show(
    overrides: Overrides = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, or only print its address.")] = True,
) -> None:
    """Open a local page of savings over time, each run, and each output with its dropped lines."""
    from raypruner.proxy.page.server import serve_page
    from raypruner.proxy.savings_log import reading_store

    with reading_store(overrides or ()) as store:
        serve_page(store, port, browser)


def _report(summary: dict[str, Any]) -> str:
    from raypruner.evaluation.tables import markdown
    from raypruner.proxy.savings_log import Amounts, caveats, dollars, sum_of

    def amounts(row: dict[str, Any]) -> Amounts:
        return Amounts(**{name: row[name] for name in vars(Amounts())})

    def cells(one: Amounts) -> list[str]:
        tokens = f"{one.tokens_saved:,.0f} ({one.tokens_share():.1%})"
        money = f"{dollars(one.cost_saved)} ({one.cost_share():.1%})"
        return [f"{one.requests:,.0f}", f"{one.tokens:,.0f}", tokens, dollars(one.cost), money]

    days, runs, chat, prune = summary.get("days", []), summary.get("runs", []), summary["chat"], summary["prune"]
    if not (days or runs or chat["prompt_tokens"]["sent"] or prune["outputs"]):
        return "Nothing has been recorded yet. Start an agent through raypruner, as with `raypruner run claude`."
    header, total, parts = (
        ("Requests", "Tokens billed", "Tokens saved", "Cost", "Saved"),
        sum_of(map(amounts, days)),
        [],
    )
    if days:
        rows = [[day["day"], *cells(amounts(day))] for day in days[-_SHOWN_ROWS:]]
        parts.append("By day\n" + markdown(("Day", *header), [*rows, ["All", *cells(total)]]))
    if runs := runs[:_SHOWN_ROWS][::-1]:
        rows = [[run["started"][:16].replace("T", " "), run["run"], *cells(amounts(run))] for run in runs]
        notes = [f"{run['run']}: {run['note']}" for run in runs if run["note"]]
        parts.append("\n".join(["By run", markdown(("Started", "Run", *header), rows), *notes]))
    lines = ["Chat requests, over whole runs", _row("prompt tokens", chat["prompt_tokens"])]
    lines += [_row("cost with caching", chat["prompt_cost"]) + " (in plain input tokens)", _outcomes(chat["outputs"])]
    if prune["outputs"]:
        lines += ["POST /prune, each output once", _row("output tokens", prune["output_tokens"])]
        lines.append(_outcomes(prune["outputs"]))
    return "\n\n".join([*parts, "\n".join(lines), " ".join(caveats(total))])


def _row(name: str, figures: dict[str, Any]) -> str:
    before, after, saved = figures.values()
    return f"  {name:<18} {before:>13,} -> {after:>13,}  {saved:6.1%} saved"


def _outcomes(counts: dict[str, int]) -> str:
    return f"  {'outputs':<18} " + (", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none")


COMMANDS = (savings, show)
