"""Subcommands that read and label agents' logs."""

import os
import re
from typing import Annotated

import typer

from raypruner.support.settings import load_settings

_PATHS = "Files, folders, globs, s3:// or hf://datasets/OWNER/NAME."


def steps(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help=_PATHS)],
    ray: Annotated[bool | None, typer.Option(help="Read on Ray Data. Default: for large inputs.")] = None,
) -> None:
    """Print a corpus record, without labels, for every tool output in the logs."""
    from raypruner.cluster.fan_out import ray_fan_out
    from raypruner.logs.reading import step_lines

    with ray_fan_out("auto" if ray is None else "always" if ray else "never") as fan_out:
        for line in step_lines(paths, fan_out):
            print(line)


def label(
    arguments: Annotated[list[str], typer.Argument(metavar="PATH... [KEY=VALUE]...", help=f"{_PATHS} Then settings.")],
    out: Annotated[str | None, typer.Option(metavar="FILE", help=".jsonl or .jsonl.gz. Default: print.")] = None,
    page: Annotated[str | None, typer.Option(metavar="FILE", help="Also write an HTML page for review.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only choose the steps, and estimate tokens.")] = False,
) -> None:
    """Choose steps from logs and label them: by hindsight, or with llm.url=URL llm.model=NAME by an LLM."""
    from raypruner.cluster.fan_out import ray_fan_out
    from raypruner.commands.label_logs import label_logs
    from raypruner.labelling.settings import LabelSettings

    overrides = [text for text in arguments if re.match(r"[a-z_.]+=", text) and not os.path.exists(text)]
    paths = [text for text in arguments if text not in overrides]
    settings = load_settings(LabelSettings, None, overrides)
    with ray_fan_out(settings.ray) as fan_out:
        label_logs(paths, settings, out, page, dry_run, fan_out)


COMMANDS = (steps, label)
