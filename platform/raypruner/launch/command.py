"""A command line with its environment, and what an agent's module must provide."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import urlsplit


class CannotProxy(Exception):
    """The reason why this run goes without the proxy. The agent starts all the same."""


@dataclass(frozen=True)
class Command:
    program: Sequence[str]
    arguments: Sequence[str]
    environment: Mapping[str, str]

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        return replace(self, environment={**self.environment, **variables})

    def with_arguments(self, added: Sequence[str], after: Sequence[str] = ()) -> Self:
        """Add arguments behind the last use of the options `after`, so that they win over it, or else in front."""
        index = max((end for _, end in self._uses(after)), default=0)
        return replace(self, arguments=[*self.arguments[:index], *added, *self.arguments[index:]])

    def has_flag(self, *names: str) -> bool:
        return any(word in names for word in self._before_dashes())

    def values(self, *names: str) -> list[str]:
        """Return the values that the user gave to an option, in order."""
        return [value for value, _ in self._uses(names)]

    def _uses(self, names: Sequence[str]) -> list[tuple[str, int]]:
        """Return each value of an option, with the index of the argument that follows it."""
        words, uses = self._before_dashes(), []
        for index, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in names and index + 1 < len(words):
                uses.append((words[index + 1], index + 2))
            elif equals and name in names:
                uses.append((value, index + 1))
            elif word[:2] in names and word[2:]:
                uses.append((word[2:], index + 1))
        return uses

    def _before_dashes(self) -> Sequence[str]:
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments


@dataclass(frozen=True)
class Connection:
    """What a running proxy offers to one run."""

    urls: Mapping[str, str]
    """The proxy's URL for each of the agent's upstreams."""
    originals: Path
    """The folder from which the agent reads hidden lines back."""
    scratch: Path
    """A private folder that lasts as long as the run."""


class Agent(Protocol):
    """One agent's configuration as the user has it. Reading it may raise `CannotProxy`."""

    upstreams: set[str]
    """Where the agent sends its requests: the user's own base URLs, or names in the proxy's setting `upstreams`."""
    variables: Mapping[str, str]
    """The environment that the agent works in, with what its own configuration adds."""

    def connect(self, connection: Connection) -> Command:
        """Return the command that sends those requests to the proxy."""


@dataclass(frozen=True)
class AgentKind:
    read: Callable[[Command], Agent]
    install: str
    other_subcommands: Sequence[str] = ()
    """Those that start no session in this process."""


def can_forward_to(url: object) -> bool:
    """Tell whether the proxy can stand in for a base URL. It sends no password or query of its own."""
    if not isinstance(url, str) or any(character in url for character in "{}?# "):
        return False
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and "@" not in parts.netloc


def bypass_http_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep requests to loopback away from the user's HTTP proxy, if there is one."""
    if not any(
        value and name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY") for name, value in variables.items()
    ):
        return {}
    hosts = variables.get("no_proxy") or variables.get("NO_PROXY")
    if hosts == "*":
        return {}
    names = ["NO_PROXY"] if os.name == "nt" else ["NO_PROXY", "no_proxy"]
    return dict.fromkeys(names, f"{hosts},127.0.0.1" if hosts else "127.0.0.1")
