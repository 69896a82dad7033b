"""mini-swe-agent calls its model through LiteLLM, which takes a base URL from `model_kwargs` or from a variable."""

import io
from collections.abc import Mapping
from pathlib import Path

import dotenv
import platformdirs
import yaml

from raypruner.launch.command import Command, Connection, bypass_http_proxy
from raypruner.launch.config_files import read_config, table

_CONFIG = ("-c", "--config")
_URL_KEYS = ("api_base", "base_url")
# Each provider's variables, in the order in which LiteLLM tries them.
_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
}


class Mini:
    def __init__(self, command: Command) -> None:
        self._command = command
        self.variables: Mapping[str, str] = {**_dotenv_variables(command), **command.environment}
        default = self.variables.get("MSWEA_MINI_CONFIG_PATH")
        self._default_specs = [default] if default and not command.values(*_CONFIG) else []
        self._in_config: dict[str, str] = {}
        for spec in (*self._default_specs, *command.values(*_CONFIG)):
            self._in_config |= self._urls_in(spec)
        self._in_variables = {
            names[0]: _base(next(filter(None, map(self.variables.get, names)), maker))
            for maker, names in _VARIABLES.items()
        }
        self.upstreams = set((self._in_config or self._in_variables).values())

    def connect(self, connection: Connection) -> Command:
        command = self._command.with_variables(bypass_http_proxy(self.variables))
        if not self._in_config:
            return command.with_variables({name: connection.urls[url] for name, url in self._in_variables.items()})
        # Any -c replaces the default file, which must then be named too.
        specs = [f"model.model_kwargs.{key}={connection.urls[url]}" for key, url in self._in_config.items()]
        arguments = [word for spec in (*self._default_specs, *specs) for word in ("-c", spec)]
        return command.with_arguments(arguments, after=_CONFIG)

    def _urls_in(self, spec: str) -> dict[str, str]:
        """Return the base URLs in a `key=value` or a file. The files that come with mini have none."""
        name, equals, value = spec.partition("=")
        if equals:
            options = {name.removeprefix("model.model_kwargs."): value.strip('"')}
        else:
            path = Path(spec).with_suffix(".yaml")
            path = path if path.exists() else Path(self.variables.get("MSWEA_CONFIG_DIR", ".")) / path
            options = table(read_config(path, yaml.safe_load), "model", "model_kwargs")
        return {key: _base(str(options[key])) for key in _URL_KEYS if options.get(key)}


def _base(url: str) -> str:
    """LiteLLM also takes the whole URL of Anthropic's route, which it will add to the proxy's."""
    return url.removesuffix("/v1/messages")


def _dotenv_variables(command: Command) -> dict[str, str]:
    """Return the variables of mini's own `.env`, over those of the nearest one above LiteLLM, which loads that."""
    folder = command.environment.get("MSWEA_GLOBAL_CONFIG_DIR") or platformdirs.user_config_dir("mini-swe-agent")
    above = [parent / ".env" for parent in Path(command.program[-1]).resolve().parents if (parent / ".env").is_file()]
    variables: dict[str, str] = {}
    for path in (*above[:1], Path(folder) / ".env"):
        found = read_config(path, lambda text: dotenv.dotenv_values(stream=io.StringIO(text)))
        variables |= {name: value for name, value in found.items() if value is not None}
    return variables
