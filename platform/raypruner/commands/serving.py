"""The subcommands that start a server or talk to one."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from raypruner.commands.options import (
    BackboneOption,
    BudgetOption,
    HeadOption,
    Overrides,
    RecallOption,
    ThresholdOption,
    TimingOption,
    as_overrides,
)
from raypruner.support.addresses import ADMIN_KEY_VARIABLE, DEFAULT_URL, KEY_VARIABLE, URL_VARIABLE
from raypruner.support.console import say
from raypruner.support.errors import UserError

UrlOption = Annotated[str, typer.Option(envvar=URL_VARIABLE, help="The running server.")]
_USUAL_CREDENTIALS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")


def serve(
    overrides: Overrides = None,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Be a proxy for this model API; auto for Anthropic's and OpenAI's."),
    ] = None,
    timing: TimingOption = None,
    head: HeadOption = None,
    backbone: BackboneOption = None,
    threshold: ThresholdOption = None,
    recall: RecallOption = None,
    budget: BudgetOption = None,
    host: Annotated[str, typer.Option(help=f"Any but loopback needs {KEY_VARIABLE}.")] = "127.0.0.1",
    port: int = 8000,
    ray: Annotated[
        bool | None, typer.Option(help="Host it on Ray Serve. Default: for replicas, sharding or a running cluster.")
    ] = None,
) -> None:
    """Host POST /prune, and a proxy that prunes an agent's requests."""
    from raypruner.cluster import local
    from raypruner.proxy.access import Access
    from raypruner.proxy.app.server import http_server, listen, local_app
    from raypruner.proxy.settings import ServeSettings
    from raypruner.support.settings import load_settings

    options = as_overrides(upstream=upstream, timing=timing, head=head, backbone=backbone)
    options += as_overrides(threshold=threshold, recall=recall, budget=budget)
    settings = load_settings(ServeSettings, None, [*(overrides or ()), *options])
    if ray is None:
        ray = bool(settings.needs_ray() or os.environ.get("RAY_ADDRESS") or local.running())
    elif not ray and settings.needs_ray():
        raise UserError("--no-ray: replicas, gateways and sharding.ranks above 1 need Ray")
    Access.from_environment().require_key_for(host)
    with listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        if ray:
            from raypruner.cluster.serve_run import hosted_on_ray

            listener.close()
            with hosted_on_ray(settings, host, port):
                _announce(host, port, settings.upstream)
                signal.pause()
        else:
            server = http_server(local_app(settings))
            _announce(host, port, settings.upstream)
            server.run([listener])


def _announce(host: str, port: int, upstream: str | None) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
        signal.signal(ending, signal.default_int_handler)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    upstream = "Anthropic and OpenAI" if upstream == "auto" else upstream
    say(f"ready: POST {url}/prune" + (f", and {url} stands for {upstream}" if upstream else ""))


def fetch(
    output: Annotated[
        str | None, typer.Argument(help="An output's id, or its tool call's. Without it: list them.")
    ] = None,
    lines: Annotated[str | None, typer.Argument(metavar="[A-B]", help="A marker's range. Default: all.")] = None,
    key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the key that the agent sent.")
    ] = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Print the text behind a marker."""
    from raypruner.client.control import NotFound, ask

    if key_variable and not os.environ.get(key_variable):
        raise UserError(f"--key-variable: {key_variable} is not set")
    # A key that the user has not named goes to no server but this machine's.
    names = [key_variable] if key_variable else [*(_USUAL_CREDENTIALS if _is_local(url) else ()), ""]
    callers = dict.fromkeys(os.environ.get(name) or None for name in names)
    if output is None:
        for one in (one for caller in callers for one in ask(url, "GET", "/raypruner/outputs", caller=caller)):
            print(one["id"], json.dumps(one["call_id"]), f"{one['lines']} lines", json.dumps(one["call"]), sep="  ")
        return
    for caller in callers:
        try:
            path = f"/raypruner/outputs/{quote(output, safe='')}"
            text = ask(url, "GET", path, caller=caller, params={} if lines is None else {"lines": lines})["text"]
        except NotFound as error:
            missing = error
        else:
            sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
            return
    raise UserError(f"{missing}; --key-variable names the agent's key")


def swap_head(
    head: Annotated[str, typer.Argument(metavar="REF", help="As for --head.")],
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Give a running server another head. No request is dropped, and no decision changes."""
    from raypruner.client.control import ask

    reference = str(Path(head).resolve()) if Path(head).is_dir() else head
    now = ask(url, "PUT", "/raypruner/head", api_key=os.environ.get(ADMIN_KEY_VARIABLE), json={"head": reference})
    print(f"serving {now['head']} ({now['id']})" + ("" if now["backbone"] == "none" else f" on {now['backbone']}"))


def _is_local(url: str) -> bool:
    from raypruner.client.control import host_of
    from raypruner.support.addresses import is_loopback

    return is_loopback(host_of(url))


COMMANDS = (serve, fetch, swap_head)
