"""Arguments that several subcommands take."""

from typing import Annotated

import typer

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.")]
HeadOption = Annotated[
    str | None, typer.Option(metavar="REF", help="default, fast, a folder, s3://, models:/ or a hub id.")
]
BackboneOption = Annotated[str | None, typer.Option(help="Where the head's backbone is now, if it has moved.")]
ThresholdOption = Annotated[float | None, typer.Option(help="Keep lines that score above it. Default: the head's.")]
RecallOption = Annotated[float | None, typer.Option(help="Or keep this share of needed lines, such as 0.95.")]
BudgetOption = Annotated[float | None, typer.Option(help="Or keep at most this share of each output, such as 0.3.")]
TimingOption = Annotated[
    str | None, typer.Option(help="auto (the default), arrival, or next_turn: the model reads an output whole once.")
]
NextTurnOption = Annotated[bool, typer.Option("--use-next-turn", help="Let the head see the agent's next message.")]
Heads = Annotated[list[str] | None, typer.Option("--head", metavar="REF", help="Repeat it to compare heads.")]
Baselines = Annotated[list[str] | None, typer.Option("--baseline", metavar="NAME", help="Also this; may be repeated.")]
NoHead = Annotated[bool, typer.Option("--no-head", help="Only the baselines.")]


def chosen_heads(heads: list[str] | None, no_head: bool, setting: str | None) -> list[str | None]:
    if no_head:
        return []
    return [*heads] if heads else [setting]


def as_overrides(**options: object) -> list[str]:
    keys = {"backbone": "backbone.model"}  # or the option would replace the other `backbone.*` settings
    return [f"{keys.get(name, name)}={value}" for name, value in options.items() if value is not None]
