"""Calls that a model wrote into its text, and outputs that came back as user messages."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from raypruner.logs.harness import OUTPUT_WRAPPER
from raypruner.logs.step import Call, Message

_FLAGS = re.DOTALL | re.MULTILINE
# A stop sequence often takes the closing tag with it.
_FUNCTION = re.compile(r"<function=([^>\s]{1,200})>(.*?)(?:</function>|\Z)", _FLAGS)
_INVOKE = re.compile(r'<invoke name="([^"<>]{1,200})">(.*?)(?:</invoke>|\Z)', _FLAGS)
_PARAMETER = re.compile(r'<parameter(?:=| name=")([^>"\s]{1,200})"?>\n?(.*?)\n?(?:</parameter>|\Z)', _FLAGS)
_JSON = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", _FLAGS)
_COMMAND_TAG = re.compile(r"<(execute_bash|execute_ipython|mswea_bash_command|bash_code)>(.*?)(?:</\1>|\Z)", _FLAGS)
_ELEMENT = re.compile(r"<(\w{1,80})>\n?(.*?)\n?(?:</\1>|\Z)", _FLAGS)
_FENCE = re.compile(r"```([\w+-]*)[ \t\r]*\n(.*?)(?:\n```|\Z)", _FLAGS)
_SHELL_FENCE = re.compile(r"```(bash|mswea_bash_command)\s*?\n(.*?)(?:(\n```)|\Z)", _FLAGS)
_COMMAND = re.compile(r"<(command)>(.*?)(?:</command>|\Z)", _FLAGS)
_WRAPPER = re.compile(r"</?(?:tool_call|function_calls|\w+:tool_call)>")
# Cline's tags are named after its tools, so only the answer shows which tag was a call.
_NAMED_RESULT = re.compile(r"\[(\w+)(?: for [^\n]*)?\] Result:")
_NEXT_RESULT = re.compile(r"^(?=<tool_response>|<result>|EXECUTION RESULT of \[)", re.MULTILINE)
_MOST_CALLS = 64

_Found = list[tuple[re.Match[str], Call]]


def with_text_calls(messages: Sequence[Message], shell: bool = False) -> list[Message]:
    """Move each call from its message's text to its `calls`, and make tool messages of the answers.

    A fenced block is a call only if the agent is known to use them (`shell`), or an output follows it.
    """
    converted: list[Message] = []
    while (index := len(converted)) < len(messages):
        message = messages[index]
        if message.calls:  # this agent has real calls, so any others are only being talked about
            return converted + list(messages[index:])
        answers = list(
            takewhile(lambda later: later.role in ("user", "tool"), messages[index + 1 : index + 1 + _MOST_CALLS])
        )
        found = _calls_in(message.content, answers, shell) if message.role == "assistant" else []
        if not found:
            converted.append(message)
            continue
        shell = shell or found[0][0].re in (_SHELL_FENCE, _COMMAND)
        calls = tuple(call for _, call in found)
        converted.append(replace(message, content=_without(message.content, found), calls=calls))
        if len(calls) > len(answers) == 1 and len(parts := _split(answers[0].content)) == len(calls):
            answers = [Message(answers[0].role, part) for part in parts]
            messages = [*messages[: index + 1], *answers, *messages[index + 2 :]]
        converted += [
            replace(a, role="tool", call_id=None, sent_as_user=a.role == "user") for a in answers[: len(calls)]
        ]
    return converted


def _calls_in(text: str, answers: Sequence[Message], shell: bool) -> _Found:
    answer = answers[0].content if answers else ""
    is_wrapped = OUTPUT_WRAPPER.match(answer)
    if found := [pair for pattern, parse in _TAGGED for pair in _find(pattern, parse, text)][:_MOST_CALLS]:
        return [pair for pair in found if pair[0].re is found[0][0].re]
    if named := _NAMED_RESULT.match(answer):
        element = re.compile(rf"<({named[1]})>(.*?)(?:</\1>|\Z)", _FLAGS)
        return list(_find(element, lambda tag: Call(tag[1], dict(_ELEMENT.findall(tag[2]))), text))[:1]
    if not shell and not is_wrapped:
        return []
    commands = [pair for pair in _find(_SHELL_FENCE, _command, text) if pair[0][3]]
    # Of several, mini-swe-agent runs none and SWE-agent the last.
    if len(commands) > 1 and not is_wrapped:
        return []
    plain = [pair for pair in _find(_FENCE, _command, text) if pair[0][1] in ("", "sh") and is_wrapped]
    return (commands or list(_find(_COMMAND, _command, text)) or plain)[-1:]


def _find(
    pattern: re.Pattern[str], parse: Callable[[re.Match[str]], Call | None], text: str
) -> Iterator[tuple[re.Match[str], Call]]:
    return ((match, call) for match in pattern.finditer(text) if (call := parse(match)))


def _with_parameters(match: re.Match[str]) -> Call:
    return Call(match[1], dict(_PARAMETER.findall(match[2])))


def _from_json(match: re.Match[str]) -> Call | None:
    try:
        call = json.loads(match[1])
        return Call.from_dict({"name": call["name"], "arguments": call.get("arguments")})
    except (ValueError, RecursionError, KeyError, TypeError):
        return None


def _command(match: re.Match[str]) -> Call:
    return Call(match[1] if match[1].startswith("execute_") else "bash", {"command": match[2].strip()})


_TAGGED = ((_FUNCTION, _with_parameters), (_INVOKE, _with_parameters), (_JSON, _from_json), (_COMMAND_TAG, _command))


def _without(text: str, found: _Found) -> str:
    starts, stops = [0, *(match.end() for match, _ in found)], [*(match.start() for match, _ in found), len(text)]
    return _WRAPPER.sub("", "".join(text[start:stop] for start, stop in zip(starts, stops, strict=True))).strip()


def _split(answer: str) -> list[str]:
    """Split a message that holds the results of several calls."""
    lead, *parts = _NEXT_RESULT.split(answer)
    return [lead + parts[0], *parts[1:]] if parts else [answer]
