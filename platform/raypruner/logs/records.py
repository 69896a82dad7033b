"""The corpus record: its schema, and the checks that a labelled one must pass."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, StrictStr, model_validator

from raypruner.logs.chat import in_chat_format
from raypruner.logs.step import Call, Step, arguments_in
from raypruner.support.errors import require
from raypruner.text.lines import from_splitlines_numbers, split_lines

LABELS_FORMAT_VERSION = 1
MAX_NESTING = 64


def _shallow(value: Any) -> Any:
    level = [Call.from_dict({"arguments": value}).arguments]
    for _ in range(MAX_NESTING):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return value
    raise ValueError(f"nested more than {MAX_NESTING} levels deep")


# Parquet writers often store nested columns as JSON text.
_FromJson = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
# Data frames turn numeric-looking ids into numbers.
_Name = Annotated[str | None, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
# They also write 3 as 3.0. A list of booleans is a mask, which must not pass for lines 0 and 1.
_LineNumber = Annotated[int, BeforeValidator(lambda value: None if isinstance(value, bool) else value)]


class _Function(BaseModel):
    name: str | None = None
    arguments: Annotated[dict[str, Any] | str | None, AfterValidator(_shallow)] = None


class _Call(_Function):
    id: _Name = None
    type: str | None = None
    function: _Function | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_arguments(cls, call: Any) -> Any:
        """Anthropic calls them `input`, and LangChain `args`. OpenAI's custom tools have them one level down."""
        if not isinstance(call, dict) or call.get("arguments") is not None:
            return call
        call = call | call["custom"] if isinstance(call.get("custom"), dict) else call
        return call | {"arguments": arguments_in(call)}


class _Block(BaseModel):
    text: str | None = None


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Block] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: _Name = None


_InChatFormat = BeforeValidator(lambda value: in_chat_format(value) if isinstance(value, list) else value)
_Messages = Annotated[list[_Message] | None, _InChatFormat, _FromJson]


class StepRecord(BaseModel):
    history: _Messages = None
    thought: str | None = None
    tool_call: Annotated[_Call, _FromJson]
    tool_response: StrictStr
    next_turn: _Messages = None

    def step(self, origin: str = "request", with_reply: bool = False) -> Step:
        """`with_reply` is only for what runs after the agent's next turn exists."""
        return Step.from_dict(self.model_dump(exclude=None if with_reply else {"next_turn"}), origin)


class LabelledRecord(StepRecord):
    format_version: int | None = None
    instance_id: _Name = None
    run_id: _Name = None
    repo: _Name = None
    total_lines: int | None = None
    labeller: Any = None
    kept_frags: Annotated[list[_LineNumber], _FromJson]

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        version = self.format_version or 1
        require(version <= LABELS_FORMAT_VERSION, f"format_version: {version} needs a newer raypruner")
        count = len(split_lines(self.tool_response))
        total = count if self.total_lines is None else self.total_lines
        # The authors' corpus numbers lines by str.splitlines(); total_lines tells the two apart.
        by_splitlines = total != count and total == len(self.tool_response.splitlines())
        require(total == count or by_splitlines, f"total_lines: is {total}, but tool_response has {count} lines")
        for number in self.kept_frags:
            require(1 <= number <= total, f"kept_frags: line {number} is outside 1-{total}")
        if by_splitlines:
            self.kept_frags = from_splitlines_numbers(self.tool_response, self.kept_frags)
        self.kept_frags, self.total_lines = sorted(set(self.kept_frags)), count
        return self

    def is_by_hindsight(self) -> bool:
        return isinstance(self.labeller, dict) and self.labeller.get("method") == "hindsight"

    def repository(self) -> str | None:
        return self.repo or repository_of(self.instance_id)


def repository_of(instance_id: str | None) -> str | None:
    """The ids of SWE-bench (`owner__name-123`) and of SWE-smith (`owner__name.1a2b3c4d.pr_5`) name their repository."""
    named = re.fullmatch(r"(.+__.+?)(?:-\d+(?:_\d+)?|\.[0-9a-f]{8}\..+)", (instance_id or "")[:300])
    return named[1] if named else None
