"""The text that harnesses put around outputs and into user messages. The log readers and the proxy share it."""

import re

from raypruner.logs.step import Message

OUTPUT_WRAPPER = re.compile(
    r'\s*(?:<returncode>|\{\s*"returncode"|OBSERVATION:|EXECUTION RESULT of |(?P<plain_word>Observation:))'
)
"""The start of an output that comes back as a user message. A person may write the `plain_word` too."""
WRAPPER_ALONE = re.compile(r"(?:OBSERVATION|EXECUTION RESULT of \[[^\]]*\]):\s*")
# Codex and Claude Code write these into the user's messages, sometimes into the same one as the task.
INSERTED_TEXT = re.compile(
    r"^[ \t]*<(system-reminder|environment_context|user_instructions|(?:local-)?command-\w+)>.*?(?:</\1>|\Z)"
    r"|^# AGENTS\.md instructions.*?(?:</INSTRUCTIONS>|\Z)"
    r"|^Caveat: The messages below[^\n]*",
    re.MULTILINE | re.DOTALL,
)
SLASH_COMMAND = re.compile(r"\s*<command-message>")
"""Claude Code follows such a command with its text, as if the person had written that."""
# New notices appear with each version of a harness, so their tags are known by the last word.
_NOTICE = re.compile(
    r"^[ \t]*<((?!user_message)[a-z_-]{1,40}[-_](?:notification|message|reminder|context|instructions|event|command"
    r"|hook|action|aborted|plugins|input|stdout|stderr|details|selection|opened_file)|heartbeat|skill)"
    r"(?: [^<>\n]{0,500})?>(?:(?<=-notification>).*|(?<=-stdout>).*|.*?(?:</\1>|\Z))"
    r"|^\[(?:Request interrupted by user|Image(?:: source| source|: original)|Your previous response)[^\n]*",
    re.MULTILINE | re.DOTALL,
)
_HARNESS_MESSAGE = re.compile(
    r"Base directory for this skill:|Tool loaded\.$|Continue from where you left off\.$|Stop hook feedback:"
    r"|A session-scoped Stop hook|The user just ran /|This session is being continued from|Another Claude session sent"
    r"|Another language model started to solve|Warning: (?:apply_patch was|The maximum number of unified)"
    r"|Called the \w+ tool with the following input|Continue if you have next steps|What did we do so far\?$"
    r"|The conversation history before this point|Please continue working on the task|Tool call error:"
    r"|Please always provide EXACTLY ONE|Format error:|Your output was not formatted correctly"
)
_COMMAND_PART = re.compile(r"<command-(name|args)>([^<]*+(?:<(?!/?command-)[^<]*+)*+)</command-\1>")
_QUEUED = re.compile(
    r"The user sent (?:a new|the following) message[^\n]{0,80}:\n(.*?)(?:\n\nIMPORTANT|</|\Z)", re.DOTALL
)
_REQUEST_HEADING = "## My request for Codex:"


def typed_text(text: str) -> str:
    """Return the part of a user message that the person typed."""
    command = dict(_COMMAND_PART.findall(text))
    # Commands such as /model only set something, and take a word or two.
    if command and (SLASH_COMMAND.match(text) or len(command.get("args", "").split()) > 3):
        return f"{command.get('name', '')} {command.get('args', '')}".strip()
    if text.startswith("<system-reminder>") and (queued := _QUEUED.search(text)):
        return queued[1].strip()
    text = _NOTICE.sub("", INSERTED_TEXT.sub("", text.rpartition(_REQUEST_HEADING)[2])).strip()
    return "" if _HARNESS_MESSAGE.match(text) else text


def is_skill_body(message: Message, previous: Message) -> bool:
    """A skill's or a command's text comes as the user message after the one that starts it."""
    starts_skill = previous.role == "tool" and previous.content.startswith("Launching skill")
    starts_command = previous.role == "user" and len(previous.texts()) == 1 and SLASH_COMMAND.match(previous.content)
    return bool(starts_skill or starts_command) and not SLASH_COMMAND.match(message.content)
