"""A call's tool and commands tell what kind of output it gives, and whether it is safe to make again."""

import re

from raypruner.logs.calls import commands_of, script_calls
from raypruner.logs.programs import Effect, effect_of, output_kind, programs_in
from raypruner.logs.step import Call, Step
from raypruner.text.shell import UNKNOWN, Command

KINDS = ("edit", "run", "diff", "search", "listing", "file", "other")
"""A call that gives several kinds counts as the first. `other` is the output of a tool that is not known."""

# The tools of Claude Code, Codex, opencode, pi, Gemini CLI, mini-swe-agent, SWE-agent and OpenHands, in lower case.
_TOOLS = {
    "shell": "bash sh shell powershell shell_command local_shell exec exec_command container.exec run_shell_command "
    "execute_bash terminal",
    "poll": "write_stdin wait bashoutput",
    "editor": "str_replace_editor str_replace_based_edit_tool file_editor",
    "run": "execute_ipython_cell",
    "file": "read read_file read_many_files notebookread view cat open goto scroll_up scroll_down",
    "search": "grep grep_files grep_search search_file_content search_dir search_file",
    "listing": "glob ls list list_dir list_directory find find_file",
    "edit": "edit multiedit write write_file edit_file notebookedit replace create str_replace insert patch "
    "apply_patch undo_edit",
    "diff": "submit",
}
_ROLES = {tool: role for role, tools in _TOOLS.items() for tool in tools.split()}
_STILL_RUNNING = re.compile(r'(?:running with (?:session|cell) ID |"session_id": ?|SESSION_ID=|with ID: )(\w+)')
_POLLED = re.compile(r"""(?:session|cell|bash|shell)_id["']?: ?["']?(\w+)""")
_OUTPUT_FILE = re.compile(r"/tasks/(\w+)\.output")
_MESSAGES_BACK = 200


def tool_name(call: Call) -> str:
    return call.name.lower().removeprefix("functions.")


def _role(call: Call) -> str:
    return _ROLES.get(tool_name(call), "other")


def script_tools(call: Call) -> list[str]:
    """Return the name of each tool that a Codex script calls."""
    return [inner.name for inner in script_calls(call)]


def simple_commands(call: Call) -> list[Command]:
    """Return the simple commands that a shell tool runs. One named `UNKNOWN` stands for any that cannot be read."""
    if _role(call) != "shell":
        return []
    scripts, tools = commands_of(call), script_tools(call)
    commands = [command for script in scripts for command in programs_in(script)]
    # A script may build its commands as it runs, and OpenHands types into a running process with the same tool.
    is_computed = bool(tools) and (len(tools) != len(scripts) or any("${" in script for script in scripts))
    is_input = str(call.arguments.get("is_input")).lower() == "true"
    return [*commands, Command([UNKNOWN])] if is_computed or is_input or not commands else commands


def starting_call(step: Step) -> Call:
    """Return the call that started the process whose output this step polls or reads, or else its own call."""
    if not _polled(step.call):
        return step.call
    call, answered = step.call, None
    for message in reversed(step.history[-_MESSAGES_BACK:]):
        if message.role == "tool" and _polled(call) & set(_STILL_RUNNING.findall(message.content[:400])):
            answered = message.call_id
        call = next((made for made in message.calls if answered and made.id == answered), call)
    return call


def _polled(call: Call) -> set[str]:
    text = str(call.arguments)[:1000]
    is_poll = _role(call) == "poll" or "write_stdin" in script_tools(call)
    return set((_POLLED if is_poll else _OUTPUT_FILE).findall(text))


def kinds_of(call: Call) -> set[str]:
    """Return every kind of output that the call gives. A chained call may give several."""
    role = _role(call)
    if role == "editor":
        return {"file" if call.arguments.get("command") == "view" else "edit"}
    if role != "shell":
        return {"run" if role == "poll" else role}
    if any(tool not in _ROLES and tool != "update_plan" for tool in script_tools(call)):
        return {"other"}
    return {kind for command in simple_commands(call) if (kind := output_kind(command))} or {"run"}


def kind_of(step: Step) -> str:
    kind = min(kinds_of(step.call), key=KINDS.index)
    # Editors view folders and files with one command.
    is_folder = "files and directories" in step.output[:200] or "<type>directory</type>" in step.output[:400]
    return "listing" if kind == "file" and is_folder else kind


def shows_code(step: Step) -> bool:
    return kind_of(step) in ("file", "edit")


def only_reads(call: Call) -> bool:
    """Whether the call certainly changes nothing."""
    return _effect(call) is Effect.READS


def safe_to_repeat(call: Call) -> bool:
    """Whether the call only reads, tests, lints or builds. A poll is not safe: it gives new output each time."""
    return _effect(call) is not Effect.CHANGES


def _effect(call: Call) -> Effect:
    if _role(call) == "shell":
        return max(map(effect_of, simple_commands(call)))
    reads = kinds_of(call) <= {"file", "search", "listing"} and not tool_name(call).startswith("scroll_")
    return Effect.READS if reads else Effect.CHANGES
