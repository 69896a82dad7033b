"""Some outputs are written to be obeyed or read in full. They are never pruned, at any length."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from raypruner.logs.calls import commands_of
from raypruner.logs.kinds import kinds_of, script_tools, simple_commands, starting_call, tool_name
from raypruner.logs.programs import operands, output_kind
from raypruner.logs.step import Call, Step
from raypruner.logs.task import requests_of
from raypruner.logs.views import path_arguments, viewed_files
from raypruner.text.shell import UNKNOWN, Command

_TOOLS = {
    "person": "askuserquestion ask_user question request_user_input ask_followup_question",
    "instructions": "skill activate_skill invoke_skill slashcommand",
    "plan": "exitplanmode enterplanmode exit_plan_mode enter_plan_mode plan_exit update_plan todoread todowrite "
    "write_todos tasklist taskget task_tracker",
    "report": "agent task taskoutput sendmessage wait_agent close_agent delegate delegate_to_agent "
    "codebase_investigator",
}
_REASON_OF_TOOL = {tool: reason for reason, tools in _TOOLS.items() for tool in tools.split()}

_DOCUMENT = r"\.(?:md|mdx|mdc|markdown|txt|rst|adoc|org)"
_AGENT_FOLDER = (
    r"\.(?:claude|codex|agents?|cursor|gemini|opencode|pi|openhands|windsurf|kiro|roo|continue|junie|amazonq|trae"
    r"|kilocode|augment|factory|qwen|specify|github(?=/agents))"
)
# Paths are matched in lower case, with a leading slash.
_PATHS = {
    "fetched": r"/\.?raypruner[^/]*+/(?:[^/]++/)*?(?:originals|outputs)/|/tool-results/|/opencode/tool-output/",
    "instructions": rf"""
          /(?:agents?|claude|gemini|qwen|codex|skill|memory|contributing|soul|warp|crush)(?:\.[\w-]++)?\.md$
        | /\.(?:cursor|windsurf|cline|roo)rules|/\.(?:goosehints|rules|augment-guidelines)$
        | \.(?:mdc|agent\.md|chatmode\.md)$
        | /{_AGENT_FOLDER}/(?:skills|rules|commands|agents|prompts)(?:/[^.]*(?:\.toml|\.rules)?)?$
        | /{_AGENT_FOLDER}/(?!worktrees/|plans/|projects/).*(?:{_DOCUMENT}|\*)$
        | /(?:skills?|rules|instructions|prompts|microagents|steering|memory|memories)/.*{_DOCUMENT}$
        | /(?:skills|rules|instructions)/[^.]*\*$
        | (?<![a-z])(?:instructions?|rules|guidelines|conventions|standards|style.?guide|constitution|runbook|playbook
            |prompt|template)(?![a-z])[^/]*{_DOCUMENT}$
        """,
    "plan": rf"""
          (?<![a-z])(?:plans?|planning|specs?|specifications?|prds?|rfcs?|todos?|(?<!docs/)(?<!docs/tasks/)tasks?
            |checklist|backlog|design|proposals?|brainstorms?|handoff|openspec)
          (?![a-z])(?:[^/]*|/(?:[^/]++/){{0,2}}[^/]*){_DOCUMENT}$
        | requirements[^/]*\.md$|/(?:todo|plan)$|/(?:\.?todos?|prd|plan)\.(?:json|ya?ml)$|/(?:plans|specs)/\*$
        | /\.taskmaster/tasks/
        """,
    "ticket": r"(?<![a-z])(?:tickets?|issues?|reviews?|feedback|comments|answers)(?![a-z])"
    rf"(?:[^/]*|/[^/]*){_DOCUMENT}$",
    # Claude Code keeps a background agent's report in such a file.
    "report": r"/tasks/a[0-9a-f]{6,}+\.output$|/subagents/|(?<![a-z])(?:findings|research|report)(?![a-z])/?[^/]*\.md$",
}
_PATH_PATTERNS = {reason: re.compile(pattern, re.VERBOSE) for reason, pattern in _PATHS.items()}
# With `--json`, `gh` prints only the fields that it is given. The others are a pull request's state, not its words.
_TICKET_TEXT = r"(?:body|comments|[Rr]eviews|\$)"
_COMMANDS = {
    "fetched": r"raypruner fetch|curl .*/raypruner/outputs",
    "ticket": r"(?:gh|glab|tea) (?:-\S++ \S++ )?(?:issue|pr|mr|discussion) (?:-\S++ \S++ )?(?:view|show|comments?|note)"
    rf"(?!.*--json[ =](?!\S*{_TICKET_TEXT})\w)"
    r"|(?:gh api|glab api|curl|wget) .*(?:/(?:issues?|comments|reviews|discussions|notes|tickets)\b|/pulls/\d++(?: |$)"
    r"|reviewThreads|(?:comments|reviews|issue) ?\(|api\.linear\.app)"
    rf"|gh (?:(?:issue|pr) list|search \w++) .*--json[ =]\S*{_TICKET_TEXT}"
    r"|(?:python\S*+|node|bash) \S*(?:fetch|get|list)[_-]\w*(?:comments|reviews|issue|ticket)"
    r"|(?:jira|acli|linear|linearis|bd|az boards|task-master) (?:\S++ ){0,3}(?:view|show|read|get|ready|next)\b",
    "report": r"claude (?:.* )?(?:-p|--print)\b|codex (?:exec|review)|gemini (?:.* )?(?:-p|--prompt)\b|opencode run"
    r"|pi (?:.* )?-p\b|coderabbit\b|cursor-agent\b|(?:[\w-]++ |\w++-)?review\b(?![./-])",
}
_COMMAND_PATTERNS = {reason: re.compile(pattern) for reason, pattern in _COMMANDS.items()}
# When a person stops a call, their words come back as its result.
_PERSON = re.compile(
    r"^(?:<\w++>|Error: )?(?:Command not executed\. |\[Request i|(?:The )?[Uu]ser (?:doesn't want|rejected|denied|said"
    r"|(?:has )?(?:answered|approved|interrupted|added)|sent a new message)"
    r"|Interrupted by user|\[Operation Cancelled\])|[Uu]ser modified (?:your|the)",
    re.MULTILINE,
)
_NUMBER = r"(?: *+\d++(?:[\t→]|: ))?"
_SKILL = re.compile(rf"---\r?\n{_NUMBER}name: [^\n]++\n{_NUMBER}description: ")
_CHECKBOX = re.compile(rf"^{_NUMBER} *+(?:[-*]|\d++\.) \[[ xX]\] ", re.MULTILINE)
_PLAN_HEADING = re.compile(
    rf"^{_NUMBER}(?:# [^\n]{{0,80}}?\b(?:plan|spec|specification|to-?do)\b"
    r"|#{1,4} (?:acceptance criteria|(?:phase|task) \d))",
    re.MULTILINE | re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s'"`;|&<>(),={}]++""")
_SAVED_TO = re.compile(r"""(?:>|\btee| -o| --output[\w-]*+)[ =]?["']?(?:[\w~$.{}-]*+/)*+([\w.-]++)""")
_LONGEST_PATH, _LONGEST_COMMAND, _FEWEST_CHECKBOXES, _MESSAGES_BACK = 400, 2000, 3, 40


def reason_to_protect(step: Step) -> str | None:
    """Return `person`, `instructions`, `plan`, `report`, `ticket` or `fetched`, or None for any other output."""
    start = starting_call(step)
    calls = [step.call] if start is step.call else [start, step.call]
    reasons = chain(*map(_reasons_of_call, calls), *map(_reasons_of_commands, _calls_that_wrote(step)))
    return next(reasons, None) or _reason_of_text(step)


def _calls_that_wrote(step: Step) -> Iterator[Call]:
    """Yield the recent calls that saved their output to a file which this step shows."""
    names = {path.replace("\\", "/").rpartition("/")[2] for path in viewed_files(step)}
    for message in step.history[-_MESSAGES_BACK:] if names else ():
        for call in message.calls:
            if any(names.intersection(_SAVED_TO.findall(command)) for command in commands_of(call)):
                yield call


def _reasons_of_call(call: Call) -> Iterator[str]:
    # A Codex script often updates the plan beside its commands, and that prints nothing.
    tools = [tool_name(call), *(tool for tool in script_tools(call) if tool != "update_plan")]
    yield from (_REASON_OF_TOOL[tool] for tool in tools if tool in _REASON_OF_TOOL)
    yield from _reasons_of_commands(call)
    for path in _paths_read(call):
        yield from _reasons_of_path(path)


def _reasons_of_path(path: str) -> list[str]:
    return [reason for reason, pattern in _PATH_PATTERNS.items() if pattern.search(path)]


def _reasons_of_commands(call: Call) -> Iterator[str]:
    for command in simple_commands(call):
        line = " ".join(command.words)[:_LONGEST_COMMAND].replace("\n", " ")
        if output_kind(command) == "run" or command.captured:
            yield from (reason for reason, pattern in _COMMAND_PATTERNS.items() if pattern.match(line))


def _paths_read(call: Call) -> set[str]:
    """Return each word of the call that may be a file that it prints, alone and under the folder that it runs in."""
    if kinds_of(call) <= {"listing", "edit"}:
        return set()
    commands, folder = simple_commands(call), str(call.arguments.get("workdir") or "")
    texts = [] if commands else [*path_arguments(call), str(call.arguments.get("glob") or "")]
    for command in commands:
        if command.words[0] == "cd":
            folder = command.words[-1]
        elif command.words[0] == UNKNOWN:
            texts += _WORD.findall(call.argument_text())
        elif output_kind(command) in ("search", "diff"):
            texts += _files_searched(command)
        elif command.words[0] in ("for", "done", "find", "ls", "true") or _may_print_files(command, commands):
            given = (*command.settings, *command.words[1:], command.document)
            texts += [word for text in given for word in _WORD.findall(text)]
    # Only the end of the folder counts: a project may lie anywhere, under `tasks/` for one.
    folder = "/".join(folder.replace("\\", "/").rstrip("/").split("/")[-3:])
    paths = {text.replace("\\", "/").replace(":", "/") for text in texts if not text.startswith("!")}
    paths |= {f"{folder}/{path}" for path in paths if "/" not in path and folder}
    return {f"/{path[-_LONGEST_PATH:].lower()}" for path in paths}


def _files_searched(command: Command) -> list[str]:
    """A search or a diff is a way to read a document only if it names no ordinary file beside it."""
    words = operands(command)
    words = words[1:] if output_kind(command) == "search" and command.words[0] != "git" else words
    words = [*words, *(word.partition("=")[2] for word in command.words if word.startswith(("--include=", "--glob=")))]
    files = [f"/{word[-_LONGEST_PATH:].lower()}" for word in words if re.search(r"[\w*]\.[a-z]{1,4}$", word)]
    names_source = any(not re.search(f"{_DOCUMENT}$", file) and not _reasons_of_path(file) for file in files)
    return [] if names_source else words


def _may_print_files(command: Command, others: Sequence[Command]) -> bool:
    name = command.words[0]
    if command.captured:
        return name == "cat" and not command.document and any(one.words[0] in ("echo", "printf") for one in others)
    is_silent = command.words[:2] in (["git", "add"], ["git", "commit"])
    return bool(output_kind(command)) and not is_silent and name not in ("wc", "mkdir", "cp", "mv", "rm", "touch")


def _reason_of_text(step: Step) -> str | None:
    if _PERSON.search(step.output[:400]):
        return "person"
    files = viewed_files(step)
    documents = {path.replace("\\", "/").rpartition("/")[2] for path in files if re.search(f"(?i){_DOCUMENT}$", path)}
    if (documents or not files) and "diff" not in kinds_of(step.call) and _SKILL.search(step.output):
        return "instructions"
    if not documents:
        return None
    if len(_CHECKBOX.findall(step.output)) >= _FEWEST_CHECKBOXES or _PLAN_HEADING.search(step.output):
        return "plan"
    return "plan" if any(_is_assigned(name, step) for name in documents) else None


def _is_assigned(name: str, step: Step) -> bool:
    """A document that the person names is one to carry out, whatever it is called. A README is only for reference."""
    is_reference = name.lower().startswith(
        ("readme", "changelog", "changes", "history", "news", "license", "requirements.txt")
    )
    return not is_reference and any(name in request for request in requests_of(step.history))
