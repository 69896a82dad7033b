"""One run of an agent: connect it to the proxy, wait for it, and say what was saved."""

import contextlib
import json
import os
import secrets
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raypruner.launch.agents import AGENTS
from raypruner.launch.child import find_program, run_in_foreground
from raypruner.launch.command import AgentKind, CannotProxy, Command, Connection, can_forward_to
from raypruner.launch.proxy_folder import Address
from raypruner.launch.shared_proxy import SharedProxy, flush_savings
from raypruner.proxy.savings_log import closing_line
from raypruner.proxy.settings import ServeSettings
from raypruner.pruning.originals import Originals
from raypruner.support.console import say
from raypruner.support.digest import digest
from raypruner.support.errors import UserError, summary
from raypruner.support.settings import load_settings
from raypruner.support.storage import make_private

# An agent's own commands inherit our variables, and may start another run. This one says what each was before.
_REPLACED = "RAYPRUNER_REPLACED"


def run_agent(program: str, arguments: Sequence[str], overrides: Sequence[str], linger_s: float) -> int:
    """Run the agent through the proxy, or else without it, and return its exit code."""
    name, settings = Path(program).stem.lower(), load_settings(ServeSettings, None, overrides)
    if name not in AGENTS:
        raise UserError(f"{program}: not an agent that `run` knows ({', '.join(AGENTS)}); `raypruner serve` takes any")
    if not (found := find_program(program)):
        raise UserError(f"{program} is not installed, or not on PATH; install it with `{AGENTS[name].install}`")
    command = Command(found, arguments, dict(os.environ))
    if not _starts_session(AGENTS[name], arguments):
        return run_in_foreground(command)

    run = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    with contextlib.ExitStack() as stack:
        try:
            command, address = _connect(AGENTS[name], command, run, overrides, linger_s, stack)
        except Exception as error:  # whatever is wrong with the proxy, the user still gets their agent
            reason = str(error) if isinstance(error, CannotProxy) else f"the proxy did not start: {summary(error)}"
            say(f"raypruner: starting {name} without pruning: {reason}")
            code, line = run_in_foreground(command), f"saved nothing: {reason}"
        else:
            code = run_in_foreground(command)
            line = _what_was_saved(address, settings, run)
    with contextlib.suppress(OSError):  # the terminal may have closed
        say(f"raypruner: {line}")
    return code


def _starts_session(kind: AgentKind, arguments: Sequence[str]) -> bool:
    return not arguments or arguments[0] not in (*kind.other_subcommands, "--help", "-h", "--version")


def _connect(
    kind: AgentKind, command: Command, run: str, overrides: Sequence[str], linger_s: float, stack: contextlib.ExitStack
) -> tuple[Command, Address]:
    """Return the command that uses the proxy, which runs until `stack` closes."""
    command = _without_outer_run(command)
    agent, settings = kind.read(command), load_settings(ServeSettings, None, overrides)
    names = {upstream: _name_of(upstream, settings) for upstream in agent.upstreams}
    own_urls = sorted(f"upstreams.{name}={upstream}" for upstream, name in names.items() if name != upstream)
    proxy = SharedProxy([*overrides, *own_urls], agent.variables, linger_s)
    originals = make_private(Originals().folder)
    address = stack.enter_context(proxy.joined(run))
    scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=proxy.folder.path, ignore_cleanup_errors=True))
    urls = {upstream: f"{address.url}/raypruner/run/{run}/{name}" for upstream, name in names.items()}
    connected = agent.connect(Connection(urls, originals, Path(scratch)))
    changes = connected.environment.items() - command.environment.items()
    replaced = {name: [digest(value), agent.variables.get(name)] for name, value in changes}
    return connected.with_variables({_REPLACED: json.dumps(replaced)}), address


def _without_outer_run(command: Command) -> Command:
    """Give back the variables that an outer run has replaced, so that no request passes two proxies."""
    environment = dict(command.environment)
    for name, (ours, original) in json.loads(environment.pop(_REPLACED, "{}")).items():
        if digest(environment.get(name)) == ours:
            environment[name] = original
    return replace(command, environment={name: value for name, value in environment.items() if value is not None})


def _name_of(upstream: str, settings: ServeSettings) -> str:
    """Return the name under which the proxy knows an upstream. No request can name a URL."""
    if upstream == "auto" or upstream in settings.upstreams:
        return upstream
    if not can_forward_to(upstream):
        raise CannotProxy("the agent's base URL is not a plain http(s) URL without a password or query")
    return f"url-{digest(upstream)[:12]}"


def _what_was_saved(address: Address, settings: ServeSettings, run: str) -> str:
    try:
        flush_savings(address)
        return closing_line(settings.store, run)
    except Exception as error:  # the agent's exit code matters more
        return f"cannot say what was saved: {summary(error)}"
