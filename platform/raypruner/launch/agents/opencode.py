"""opencode merges its configuration from many places, so it is asked for the result.

`OPENCODE_CONFIG_CONTENT` then overrides that for one process.
"""

import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from raypruner.launch.command import CannotProxy, Command, Connection, bypass_http_proxy, can_forward_to
from raypruner.launch.config_files import read_config, table

OTHER_SUBCOMMANDS = (
    "attach", "auth", "completion", "db", "debug", "export", "import", "mcp", "models", "plug", "plugin", "providers",
    "session", "stats", "uninstall", "upgrade",
)  # fmt: skip
_CONTENT = "OPENCODE_CONFIG_CONTENT"
# The packages whose API the proxy reads. Where a provider has no URL, two of them use a variable or their maker.
_PACKAGES = {
    "@ai-sdk/anthropic": ("ANTHROPIC_BASE_URL", "anthropic"),
    "@ai-sdk/openai": ("OPENAI_BASE_URL", "openai"),
    "@ai-sdk/openai-compatible": ("", ""),
    "@openrouter/ai-sdk-provider": ("", ""),
}
_MAKERS = {maker for _, maker in _PACKAGES.values() if maker}
_MODEL = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)
_ANSWER_S = 60


class Opencode:
    def __init__(self, command: Command) -> None:
        if command.values("--attach"):
            raise CannotProxy("with --attach, the requests come from a server that is running already")
        self._command, self.variables = command, command.environment
        with ThreadPoolExecutor() as pool:
            # Two processes must not create or migrate opencode's database at once.
            config = pool.submit(self._ask, "debug", "config", OPENCODE_DB=":memory:")
            listing = self._ask("models", "--verbose")
        try:
            self._content, self._config = json.loads(self.variables.get(_CONTENT) or "{}"), json.loads(config.result())
            models = [json.loads(text) for text in _MODEL.findall(listing)]
        except ValueError:
            raise CannotProxy(f"opencode's configuration, or {_CONTENT}, is not plain JSON") from None
        self._urls = self._places_of_urls(models)
        self.upstreams = set(self._urls.values())
        if not self.upstreams:
            raise CannotProxy("none of opencode's providers has an API that the proxy reads")

    def connect(self, connection: Connection) -> Command:
        content = self._content
        for place, upstream in self._urls.items():
            _put(content, place, connection.urls[upstream] + ("/v1" if upstream in _MAKERS else ""))
        # The last rule that matches wins. A rule without a pattern would be lost in the merge, so it gets one.
        if isinstance(content.get("permission"), str):
            content["permission"] = {"*": content["permission"]}
        rules = table(self._config, "permission").get("external_directory", {})
        rules = {"*": rules} if isinstance(rules, str) else rules
        _put(content, ("permission", "external_directory"), rules | {str(connection.originals / "*"): "allow"})
        return self._command.with_variables({_CONTENT: json.dumps(content), **bypass_http_proxy(self.variables)})

    def _places_of_urls(self, models: list[dict[str, Any]]) -> dict[tuple[str, ...], str]:
        """Return the upstreams of the connected providers, by the place in the configuration that replaces each."""
        providers: dict[str, dict[str, str]] = {}
        for model in models:
            providers.setdefault(model["providerID"], {})[model["id"]] = self._upstream_of(model)
        data = Path(self.variables.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        logins = read_config(data / "opencode" / "auth.json", json.loads)
        places: dict[tuple[str, ...], str] = {}
        for provider, upstreams in providers.items():
            if table(logins, provider).get("type") == "oauth" and provider not in _MAKERS:
                continue  # its plugin chooses the address, as GitHub Copilot's does
            if len(shared := set(upstreams.values())) == 1:
                places["provider", provider, "options", "baseURL"] = shared.pop()
            elif not table(self._config, "provider", provider, "options").get("baseURL"):
                for model_id, upstream in upstreams.items():
                    places["provider", provider, "models", model_id, "provider", "api"] = upstream
        return {place: upstream for place, upstream in places.items() if upstream}

    def _upstream_of(self, model: dict[str, Any]) -> str:
        """Return where a model's requests go, or nothing if the proxy cannot stand in there."""
        if (api := table(model, "api")).get("npm") not in _PACKAGES:
            return ""
        variable, maker = _PACKAGES[api["npm"]]
        configured = table(self._config, "provider", model["providerID"], "options").get("baseURL")
        url = configured or api.get("url") or self.variables.get(variable, "")
        if not url or url.rstrip("/") == "https://api.anthropic.com":  # to which the package adds /v1
            return maker
        return url if can_forward_to(url) else ""

    def _ask(self, *question: str, **variables: str) -> str:
        # To a file, since opencode may end before a pipe has taken all of a long answer.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as answer:
            try:
                subprocess.run(
                    [*self._command.program, *question, "--pure"],
                    cwd=self._project(),
                    env={**self.variables, **variables, "OPENCODE_DISABLE_MODELS_FETCH": "true"},
                    stdin=subprocess.DEVNULL,
                    stdout=answer,
                    stderr=subprocess.DEVNULL,
                    timeout=_ANSWER_S,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError):
                raise CannotProxy(f"`opencode {' '.join(question)}` failed") from None
            answer.seek(0)
            return answer.read()

    def _project(self) -> str | None:
        arguments = self._command.arguments
        named = self._command.values("--dir") if "run" in arguments else arguments
        return next(filter(os.path.isdir, named), None)


def _put(config: dict[str, Any], place: tuple[str, ...], value: object) -> None:
    for key in place[:-1]:
        config = config.setdefault(key, {})
    config[place[-1]] = value
