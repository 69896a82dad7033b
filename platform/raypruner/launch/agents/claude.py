"""Claude Code takes its base URL from a variable, which its settings files can also set."""

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from raypruner.launch.command import CannotProxy, Command, Connection, bypass_http_proxy
from raypruner.launch.config_files import read_config, table

OTHER_SUBCOMMANDS = (
    "agents", "attach", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill", "logs", "mcp", "plugin",
    "plugins", "purge", "remote-control", "respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade",
)  # fmt: skip
_MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
# The variables that decide where a credential goes.
_ROUTING_PREFIXES = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "AWS_", "CLOUD_ML_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS")


class Claude:
    def __init__(self, command: Command) -> None:
        if command.has_flag("--bg", "--background"):
            raise CannotProxy("a background session would outlive the proxy")
        self._command, self._own_settings = command, _settings_argument(command)
        managed = _managed_variables()
        self._configured = _configured_variables(command) | _variables_of(self._own_settings)
        self.variables: Mapping[str, str] = {**command.environment, **self._configured, **managed}
        self._url_variable, self._upstream = _endpoint(self.variables)
        if self._url_variable in managed:
            raise CannotProxy(f"Claude Code's managed settings fix {self._url_variable}")
        self.upstreams = {self._upstream}

    def connect(self, connection: Connection) -> Command:
        changes = {self._url_variable: connection.urls[self._upstream], **bypass_http_proxy(self.variables)}
        # Claude Code turns tool search off behind any custom URL, and then sends every tool's schema. A gateway of
        # the user's may not support it, so there it stays as it was.
        if self._upstream == "anthropic" and "ENABLE_TOOL_SEARCH" not in self.variables:
            changes["ENABLE_TOOL_SEARCH"] = "true"
        command = self._command.with_variables(changes)
        if changes.keys() & self._configured.keys():
            # Settings files win over the environment, and the last --settings wins over them and any earlier one.
            if re.search(r"\(/[^/]", json.dumps(self._own_settings.get("permissions"))):
                raise CannotProxy("--settings has rules for paths relative to itself, which a copy would change")
            settings = self._own_settings | {"env": table(self._own_settings, "env") | changes}
            (path := connection.scratch / "settings.json").write_text(json.dumps(settings), encoding="utf-8")
            command = command.with_arguments([f"--settings={path}"], after=["--settings"])
        # --add-dir would also allow writing, and would ask the user in every session whether they trust the folder.
        # Without `=` the option would take the user's prompt for another rule.
        return command.with_arguments([f"--allowedTools={_read_rule(connection.originals)}"])


def _read_rule(folder: PurePath) -> str:
    """An absolute path starts with two slashes, a Windows drive is written as `/c`, and the rest is a pattern."""
    path = re.sub(r"^([A-Za-z]):", lambda drive: f"/{drive[1].lower()}", folder.as_posix())
    pattern = re.sub(r"[][*()]", "?", path)  # an escaped parenthesis would still end the rule
    return f"Read(/{pattern}/**)"


def _endpoint(variables: Mapping[str, str]) -> tuple[str, str]:
    """Return the variable that holds the base URL of the user's provider, and the upstream behind it."""
    if variables.get("CLAUDE_CODE_CLIENT_CERT") or variables.get("ANTHROPIC_UNIX_SOCKET"):
        raise CannotProxy("the proxy cannot connect with a client certificate or through a Unix socket")
    if _is_on(variables, "CLAUDE_CODE_USE_BEDROCK"):
        if not (variables.get("AWS_BEARER_TOKEN_BEDROCK") or _is_on(variables, "CLAUDE_CODE_SKIP_BEDROCK_AUTH")):
            raise CannotProxy(
                "requests to Bedrock are signed and cannot be changed; AWS_BEARER_TOKEN_BEDROCK avoids that"
            )
        return "ANTHROPIC_BEDROCK_BASE_URL", variables.get("ANTHROPIC_BEDROCK_BASE_URL") or _bedrock_url(variables)
    if _is_on(variables, "CLAUDE_CODE_USE_FOUNDRY"):
        if not (url := variables.get("ANTHROPIC_FOUNDRY_BASE_URL")):
            raise CannotProxy("for Foundry, set ANTHROPIC_FOUNDRY_BASE_URL in place of ANTHROPIC_FOUNDRY_RESOURCE")
        return "ANTHROPIC_FOUNDRY_BASE_URL", url
    if _is_on(variables, "CLAUDE_CODE_USE_VERTEX"):
        return "ANTHROPIC_VERTEX_BASE_URL", variables.get("ANTHROPIC_VERTEX_BASE_URL") or _vertex_url(variables)
    return "ANTHROPIC_BASE_URL", variables.get("ANTHROPIC_BASE_URL") or "anthropic"


def _bedrock_url(variables: Mapping[str, str]) -> str:
    if not (region := variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")):
        raise CannotProxy("set AWS_REGION, so that the proxy knows Bedrock's address")
    _require_one_region(variables, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", region)
    endpoint = variables.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    return endpoint or f"https://bedrock-runtime.{region}.amazonaws.com"


def _vertex_url(variables: Mapping[str, str]) -> str:
    region = variables.get("CLOUD_ML_REGION") or "us-east5"
    _require_one_region(variables, "VERTEX_REGION_", region)
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"


def _require_one_region(variables: Mapping[str, str], prefix: str, region: str) -> None:
    for name, value in variables.items():
        if name.startswith(prefix) and value not in ("", region):
            raise CannotProxy(f"{name} names a second region, and one base URL reaches only one")


def _is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def _configured_variables(command: Command) -> dict[str, str]:
    """Return what the user's and the project's settings files add to the environment. Later files win."""
    chosen, here = command.environment.get("CLAUDE_CONFIG_DIR"), Path.cwd()
    state = read_config(Path(chosen or Path.home()) / ".claude.json", json.loads)
    repository = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    files = {
        "user": [Path(chosen or Path.home() / ".claude") / "settings.json"],
        "project": [here / ".claude" / "settings.json"] if here != Path.home() else [],
        "local": [folder / ".claude" / "settings.local.json" for folder in (here, repository)],
    }
    trusted = command.has_flag("-p", "--print") or any(
        table(state, "projects", folder.as_posix()).get("hasTrustDialogAccepted") for folder in (here, *here.parents)
    )
    variables = _variables_of(state)
    for source in (source for source in files if _loads(command, source)):
        for path in files[source]:
            found = _variables_of(read_config(path, json.loads))
            # Claude Code applies these only once the user has trusted the folder. The proxy must not do it sooner.
            if source != "user" and not trusted and any(map(_decides_route, found)):
                raise CannotProxy(f"{path} changes where requests go, and Claude Code does not trust this folder yet")
            variables |= found
    return variables


def _loads(command: Command, source: str) -> bool:
    chosen = command.values("--setting-sources")
    return not command.has_flag("--restricted") and (not chosen or source in chosen[-1])


def _decides_route(name: str) -> bool:
    return name.upper().startswith(_ROUTING_PREFIXES) or name.upper().endswith("_PROXY")


def _managed_variables() -> dict[str, str]:
    folder = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))
    variables: dict[str, str] = {}
    for path in (folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))):
        variables |= _variables_of(read_config(path, json.loads))
    return variables


def _settings_argument(command: Command) -> dict[str, Any]:
    """Return the settings that the user gave with --settings, as JSON or as a file."""
    if not (values := command.values("--settings")):
        return {}
    if os.path.isfile(values[-1]):
        return read_config(Path(values[-1]), json.loads)
    try:
        return table(json.loads(values[-1]))
    except ValueError:
        raise CannotProxy("--settings is neither JSON nor a plain file") from None


def _variables_of(settings: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in table(settings, "env").items()}
