"""Codex takes its base URLs from `config.toml`, and `-c` overrides them for one process."""

import re
import tomllib
from pathlib import Path
from typing import Any

from raypruner.launch.command import CannotProxy, Command, Connection, bypass_http_proxy, can_forward_to
from raypruner.launch.config_files import read_config, table

OTHER_SUBCOMMANDS = (
    "agents", "archive", "completion", "debug", "delete", "doctor", "features", "help", "login", "logout", "mcp",
    "plugin", "queue", "remote-control", "sandbox", "unarchive", "update",
)  # fmt: skip
_OVERRIDE = ("-c", "--config")
_OPENAI_URL = "openai_base_url"
_PROVIDER_URL = re.compile(r"(model_providers\.[^.]+)\.base_url")


class Codex:
    def __init__(self, command: Command) -> None:
        if command.has_flag("--oss", "--cloud") or command.values("--remote"):
            raise CannotProxy(
                "with --oss, --cloud or --remote, Codex does not use the base URL that the proxy replaces"
            )
        self._command, self.variables = command, command.environment
        config = _effective_config(command)
        # The proxy tells a key from a ChatGPT log-in by the request, since the log-in may be in the system's keyring.
        self._urls = {_OPENAI_URL: config.get(_OPENAI_URL) or "auto"}
        # A resumed session keeps the provider that it began with, so every provider is replaced.
        self._urls |= _provider_urls(config)
        chosen = config.get("model_provider", "openai")
        if chosen != "openai" and f"model_providers.{chosen}.base_url" not in self._urls:
            raise CannotProxy(f"Codex's provider {chosen} has no base_url that the proxy can stand in for")
        self.upstreams = set(self._urls.values())

    def connect(self, connection: Connection) -> Command:
        """Codex's sandbox may read any file, so it needs no grant for the originals."""
        overrides = [word for key, url in self._urls.items() for word in ("-c", f"{key}={connection.urls[url]}")]
        return self._command.with_arguments(overrides, after=_OVERRIDE).with_variables(
            bypass_http_proxy(self.variables)
        )


def _provider_urls(config: dict[str, Any]) -> dict[str, str]:
    """Return the base URLs of the user's providers, but for those whose requests are signed for AWS."""
    signed = {key.partition(".aws.")[0] for key in config if ".aws." in key}
    return {
        key: url
        for key, url in config.items()
        if (match := _PROVIDER_URL.fullmatch(key)) and match[1] not in signed and can_forward_to(url)
    }


def _effective_config(command: Command) -> dict[str, Any]:
    """Return the settings by dotted key. A project's own file is left out, since Codex takes no base URL from it."""
    home = Path(command.environment.get("CODEX_HOME") or Path.home() / ".codex")
    files = [Path("/etc/codex/config.toml")]
    files += [] if command.has_flag("--ignore-user-config") else [home / "config.toml"]
    files += [home / f"{profile}.config.toml" for profile in command.values("-p", "--profile")[-1:]]
    config: dict[str, Any] = {}
    for path in files:
        config |= _flatten(read_config(path, tomllib.loads))
    for override in command.values(*_OVERRIDE):
        key, _, text = override.partition("=")
        config |= _flatten({key.strip(): _parse_value(text.strip())})
    return config


def _parse_value(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip("\"'")


def _flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flatten(value, f"{prefix}{key}.") if table(value) else {f"{prefix}{key}": value}
    return flat
