"""The person's latest request."""

import pytest

from log_examples import blocks
from raypruner.logs.chat import to_messages
from raypruner.logs.step import Call, Step
from raypruner.logs.task import latest_request, task_statement

COMMAND = (
    "<command-message>review</command-message>\n<command-name>/review</command-name>\n<command-args>12</command-args>"
)


def step_after(*later):
    items = [{"role": "user", "content": "Fix the parser."}, {"role": "assistant", "content": "Done."}]
    items += [{"role": "user", "content": "Now the lexer."}, {"role": "assistant", "content": "On it."}]
    items += [item if isinstance(item, dict) else {"role": "user", "content": item} for item in later]
    return Step(tuple(to_messages(items)), "", Call("bash", {}), "")


@pytest.mark.parametrize(
    "later",
    [
        [],
        ["[Request interrupted by user for tool use]"],
        ["<system-reminder>\nThe list is empty.\n</system-reminder>"],
        ["<task-notification>\n<id>1</id>\n</task-notification>\nRead the output file to retrieve the result: /x"],
        ['<teammate-message teammate_id="a">\nidle\n</teammate-message>', "Tool loaded."],
        ["<subagent_notification>{}</subagent_notification>", "<turn_aborted>\nInterrupted.\n</turn_aborted>"],
        ["<command-name>/model</command-name>\n<command-args>opus</command-args>"],
        ["<bash-input>ls</bash-input>", "<bash-stdout>a</bash-stdout><bash-stderr></bash-stderr>"],
        ["Base directory for this skill: /s\n\n# Steps"],
        [{"role": "tool", "content": "Launching skill: release"}, "# Release\n\nDo these steps."],
        [
            "<skill>\n<name>release</name>\nSteps.\n</skill>",
            "# AGENTS.md instructions for /w\n<INSTRUCTIONS></INSTRUCTIONS>",
        ],
        ["This session is being continued from a previous conversation."],
    ],
)
def test_harness_text_is_no_request(later):
    step = step_after(*later)
    assert (latest_request(step), task_statement(step)) == ("Now the lexer.", "Fix the parser.")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([blocks("<system-reminder>x</system-reminder>") + blocks("Add tests.")], "Add tests."),
        (["[Request interrupted by user]\nUse rg."], "Use rg."),
        (["<ide_selection>a = 1</ide_selection>\nWhy?"], "Why?"),
        (["<my-button> does not render."], "<my-button> does not render."),
        ([COMMAND, "# Review\n\nYou review code."], "/review 12"),
        ([blocks(COMMAND) + blocks("# Review\n\nYou review code.")], "/review 12"),
        ([blocks(COMMAND) + blocks("# Review"), "Only the tests."], "Only the tests."),
        (["# Files mentioned by the user:\n\n## a.txt\n\n## My request for Codex:\nBuild it."], "Build it."),
    ],
)
def test_the_persons_own_words_are(later, expected):
    assert latest_request(step_after(*later)) == expected
