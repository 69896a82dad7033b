"""Reading settings from recipes and `key=value` overrides into typed configs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from raypruner.support.errors import UserError, first_problem, summary

_PACKAGE = Path(__file__).parents[1]


class Settings(BaseModel):
    """Settings refuse unknown keys, also inside the plain dataclasses that they hold."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


Schema = TypeVar("Schema", bound=Settings)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 would read 010 as 8, and a name like 2027-01-04 as a date. Both stay text until their type is known."""

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        return node.value if re.fullmatch(r"0\d+", node.value) else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_settings(schema: type[Schema], recipe: str | None, overrides: Sequence[str] = ()) -> Schema:
    values = _read_recipe(recipe, Path(), ()) if recipe else {}
    parse_settings(schema, values, f"{recipe}: ")
    for override in overrides:
        values = _merge(values, _parse_override(override))
    return parse_settings(schema, values)


def parse_settings(schema: type[Schema], values: dict[str, Any], source: str = "") -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UserError(source + first_problem(error)) from None


def changed(settings: Schema, changes: dict[str, Any], source: str) -> Schema:
    """Return checked settings with new values for some dotted keys."""
    values = settings.model_dump()
    for key, value in changes.items():
        values = _merge(values, _nested(key, value))
    return parse_settings(type(settings), values, source)


def _recipe_folders() -> list[Path]:
    # A wheel holds a copy of the checkout's.
    if (_PACKAGE / "recipes").is_dir():
        return [_PACKAGE / "recipes", _PACKAGE / "spaces"]
    return [_PACKAGE.parents[1] / "jobs" / "recipes", _PACKAGE.parents[1] / "tune" / "spaces"]


def _read_recipe(name: str, beside: Path, including: tuple[Path, ...]) -> dict[str, Any]:
    named = {path.stem: path for folder in _recipe_folders() for path in sorted(folder.glob("*.yaml"))}
    path = (named.get(name) or beside / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise UserError(f"{name}: no such file, and not a recipe ({', '.join(named)})")
    if path in including:
        raise UserError(f"{name}: extends itself")
    try:
        _refuse_repeated_keys(yaml.compose(text := path.read_bytes(), _Loader), name)
        values = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{name}:{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{name}: not valid YAML: {summary(error)}") from None
    if not isinstance(values, dict):
        raise UserError(f"{name}: expected `key: value` settings")
    if "extends" not in values:
        return values
    if not isinstance(base := values.pop("extends"), str):
        raise UserError(f"{name}: extends must name one recipe or file")
    return _merge(_read_recipe(base, path.parent, (*including, path)), values)


def _refuse_repeated_keys(root: yaml.Node | None, name: str) -> None:
    """PyYAML would keep the last of them. A dotted key repeats its nested spelling."""
    lines: dict[str, int] = {}
    waiting, visited = [("", root)], set()
    for prefix, node in waiting:
        if isinstance(node, yaml.MappingNode) and node not in visited:  # an alias may lead back to it
            visited.add(node)
            for key, value in node.value:
                path, line = f"{prefix}{key.value}", key.start_mark.line + 1
                if path in lines:
                    first, second = sorted((lines[path], line))
                    raise UserError(f"{name}:{second}: {path} is already set on line {first}; join the two")
                lines[path] = line
                waiting.append((f"{path}.", value))


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{summary(ValueError(override))}: expected key=value")
    # Everything else stays text until its key's type is known, so a name like `no` or `007` survives.
    try:
        value: Any = yaml.safe_load(text) if text == "null" or text.startswith("[") else text
    except yaml.YAMLError:
        raise UserError(f"{key}: not a valid list; write [a, b]") from None
    return _nested(key, value)


def _nested(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
