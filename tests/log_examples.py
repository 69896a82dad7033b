"""One run, written for the tests in every log format."""

import json
from itertools import count

from examples import listing

TASK, DONE = "Fix the parser.", "It is fixed."
# Each turn is a thought and its commands with their outputs. The second has parallel calls.
TURNS = [
    ("Look around.", [("ls", "parser.py\nlexer.py\n")]),
    (
        "Read both.",
        [("cat parser.py", "def parse():\r\n    return 'é → 日本'\n"), ("cat lexer.py", "def lex():\n    pass\n")],
    ),
    ("Test it.", [("pytest -q", "F\n1 failed\n")]),
]
SERIAL = [(thought, [call]) for thought, calls in TURNS for call in calls]
STEPS = [(thought, *calls[0]) for thought, calls in SERIAL]


def numbered(turns):
    """Calls with ids; and their results, last first, so that only the ids pair them."""
    ids = count()
    for thought, calls in turns:
        made = [(f"c{next(ids)}", {"command": command}, output) for command, output in calls]
        yield thought, made, made[::-1]


def function(call_id, arguments):
    return {"id": call_id, "type": "function", "function": {"name": "bash", "arguments": json.dumps(arguments)}}


def blocks(text, kind="text"):
    return [{"type": kind, "text": text}]


def openai_chat(turns=TURNS, task=TASK):
    messages = [{"role": "system", "content": "You fix bugs."}, {"role": "user", "content": task}]
    for thought, calls, results in numbered(turns):
        messages.append({"role": "assistant", "content": thought, "tool_calls": [function(*c[:2]) for c in calls]})
        messages += [{"role": "tool", "tool_call_id": call_id, "content": output} for call_id, _, output in results]
    return [*messages, {"role": "assistant", "content": DONE}]


def anthropic():
    messages = [{"role": "user", "content": TASK}]
    for thought, calls, results in numbered(TURNS):
        uses = [{"type": "tool_use", "id": call_id, "name": "bash", "input": given} for call_id, given, _ in calls]
        messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": thought}, *uses]})
        answers = [{"type": "tool_result", "tool_use_id": call_id, "content": blocks(o)} for call_id, _, o in results]
        messages.append({"role": "user", "content": answers})
    return {"system": blocks("You fix bugs."), "messages": [*messages, {"role": "assistant", "content": DONE}]}


def responses():
    items = [{"type": "message", "role": "user", "content": blocks(TASK, "input_text")}]
    for thought, calls, results in numbered(TURNS):
        items.append({"type": "reasoning", "summary": blocks(thought, "summary_text"), "encrypted_content": "x"})
        items += [{"type": "function_call", "call_id": c[0], **function(*c[:2])["function"]} for c in calls]
        items += [{"type": "function_call_output", "call_id": call_id, "output": o} for call_id, _, o in results]
    return [*items, {"type": "message", "role": "assistant", "content": blocks(DONE, "output_text")}]


def codex():
    meta = {"id": "s", "cwd": "/w", "git": {"repository_url": "https://me:word@example.com/o/parser.git"}}
    lines = [{"type": "session_meta", "payload": meta}]
    for item in responses():
        lines += [{"type": "response_item", "payload": item}, {"type": "event_msg", "payload": {"type": "token_count"}}]
    return lines


def claude_code(stream=False):
    """A line for each block, with each result right after its call."""
    said = [("user", {"content": TASK})]
    for turn, (thought, calls, _) in enumerate(numbered(TURNS)):
        said.append(("assistant", {"id": f"m{turn}", "content": blocks(thought)}))
        for call_id, given, output in calls:
            use = {"type": "tool_use", "id": call_id, "name": "bash", "input": given}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
            said += [("assistant", {"id": f"m{turn}", "content": [use]}), ("user", {"content": [result]})]
    lines = [{"type": "system", "subtype": "init", "session_id": "s"} if stream else {"type": "summary"}]
    for n, (role, message) in enumerate([*said, ("assistant", {"id": "last", "content": blocks(DONE)})]):
        links = {"session_id": "s"} if stream else {"sessionId": "s", "parentUuid": f"u{n - 1}" if n else None}
        lines.append({"type": role, "uuid": f"u{n}", **links, "message": {"role": role, **message}})
    return lines


def atif():
    steps = [{"source": "user", "message": TASK}]
    for thought, calls, results in numbered(TURNS):
        made = [{"tool_call_id": call_id, "function_name": "bash", "arguments": given} for call_id, given, _ in calls]
        seen = {"results": [{"source_call_id": call_id, "content": output} for call_id, _, output in results]}
        steps.append({"source": "agent", "message": thought, "tool_calls": made, "observation": seen})
    return {"schema_version": "ATIF-v1.6", "session_id": "s", "steps": [*steps, {"source": "agent", "message": DONE}]}


def openhands_0():
    events = [
        {"source": "user", "action": "message", "args": {"content": TASK}},
        {"source": "user", "action": "recall", "args": {}},
        {"source": "environment", "observation": "recall", "cause": 1, "content": "Added workspace context"},
    ]
    for thought, calls, results in numbered(TURNS):
        said = {"content": thought, "tool_calls": [function(*call[:2]) for call in calls]}
        answer = {"model_response": {"id": thought, "choices": [{"message": said}]}}
        metas = {call[0]: {"tool_call_metadata": {"tool_call_id": call[0], **answer}} for call in calls}
        events += [{"source": "agent", "action": "run", "args": given, **metas[c]} for c, given, _ in calls]
        events += [{"source": "agent", "observation": "run", "content": output, **metas[c]} for c, _, output in results]
    events.append({"source": "agent", "action": "message", "args": {"content": DONE}})
    return [{"id": number, **event} for number, event in enumerate(events)]


def openhands_1():
    events = [{"kind": "MessageEvent", "llm_message": {"role": "user", "content": blocks(TASK)}}]
    for thought, calls, results in numbered(TURNS):
        for n, (call_id, given, _) in enumerate(calls):
            call = {"tool_name": "bash", "tool_call_id": call_id, "tool_call": function(call_id, given)["function"]}
            events.append({"kind": "ActionEvent", "llm_response_id": thought, "thought": blocks(thought)[n:], **call})
        for call_id, _, output in results:
            events.append(
                {"kind": "ObservationEvent", "tool_call_id": call_id, "observation": {"content": blocks(output)}}
            )
    return [*events, {"kind": "MessageEvent", "llm_message": {"role": "assistant", "content": blocks(DONE)}}]


def opencode():
    messages = [{"info": {"role": "user"}, "parts": blocks(TASK)}]
    for thought, calls, _ in numbered(TURNS):
        parts = [{"type": "step-start"}, *blocks(thought, "reasoning")]
        for call_id, given, output in calls:
            state = {"status": "completed", "input": given, "output": output}
            parts.append({"type": "tool", "callID": call_id, "tool": "bash", "state": state})
        messages.append({"info": {"role": "assistant"}, "parts": parts})
    messages.append({"info": {"role": "assistant"}, "parts": blocks(DONE)})
    return {"info": {"id": "ses_1", "directory": "/w/parser"}, "messages": messages}


def pi():
    messages = [{"role": "user", "content": blocks(TASK)}]
    for thought, calls, results in numbered(TURNS):
        made = [{"type": "toolCall", "id": call_id, "name": "bash", "arguments": given} for call_id, given, _ in calls]
        messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": thought}, *made]})
        messages += [{"role": "toolResult", "toolCallId": call_id, "content": blocks(o)} for call_id, _, o in results]
    messages.append({"role": "assistant", "content": blocks(DONE)})
    entries = [
        {"type": "message", "id": f"e{n}", "parentId": f"e{n - 1}" if n else None, "message": message}
        for n, message in enumerate(messages)
    ]
    return [{"type": "session", "version": 3, "id": "s", "cwd": "/w/parser"}, *entries]


def gemini_cli():
    messages = [{"type": "user", "content": [{"text": TASK}]}, {"type": "info", "content": "An update is available."}]
    for thought, calls, _ in numbered(TURNS):
        made = [
            {
                "id": call_id,
                "name": "bash",
                "args": given,
                "result": [{"functionResponse": {"response": {"output": o}}}],
            }
            for call_id, given, o in calls
        ]
        messages.append({"type": "gemini", "content": thought, "toolCalls": made})
    messages.append({"type": "gemini", "content": DONE})
    return {"sessionId": "s", "messages": [{"id": f"m{n}", **message} for n, message in enumerate(messages)]}


def langchain():
    messages = [{"type": "human", "content": TASK}]
    for thought, calls, results in numbered(TURNS):
        made = [{"name": "bash", "args": given, "id": call_id, "type": "tool_call"} for call_id, given, _ in calls]
        messages.append({"type": "ai", "content": thought, "tool_calls": made})
        messages += [{"type": "tool", "tool_call_id": call_id, "content": output} for call_id, _, output in results]
    return [*messages, {"type": "ai", "content": DONE}]


def in_text(template, fields=lambda thought, command: {}):
    messages = [{"role": "user", "content": TASK}]
    for thought, command, output in STEPS:
        turn = {"role": "assistant", "content": f"{thought}\n\n{template.replace('COMMAND', command)}"}
        messages += [turn | fields(thought, command), {"role": "user", "content": output}]
    return [*messages, {"role": "assistant", "content": DONE}]


def swe_agent_0():
    history = in_text("```\nCOMMAND\n```", lambda thought, command: {"thought": thought, "action": f"{command}\n"})
    history[-1]["thought"] = DONE
    demo = [{"role": "assistant", "content": "ls", "action": "ls"}, {"role": "user", "content": "a.py"}]
    return {"history": [{"agent": "primary", **m} for m in [*({**m, "is_demo": True} for m in demo), *history]]}


def swe_agent_1():
    history = [{"agent": "main", **message} for message in openai_chat()]
    for message in history:
        if message["role"] == "tool":
            message["tool_call_ids"] = [message.pop("tool_call_id")]
    return {"history": history, "info": {}}


def mini(messages, version="1.1"):
    return {"trajectory_format": f"mini-swe-agent-{version}", "messages": messages}


def with_actions(template):
    return in_text(template, lambda thought, command: {"extra": {"actions": [{"command": command}]}})


def mini_on_responses():
    messages = []
    for item in responses():
        if item["type"] == "reasoning":
            messages.append({"object": "response", "output": []})
        (messages[-1]["output"] if item["type"] in ("reasoning", "function_call") else messages).append(item)
    return mini(messages)


DOCUMENTS = {
    "openai": openai_chat,
    "openai-request": lambda: {
        "messages": openai_chat()[:-1],
        "response": {"choices": [{"message": openai_chat()[-1]}]},
    },
    "anthropic": anthropic,
    "responses": lambda: {"instructions": "You fix bugs.", "input": responses()},
    "atif": atif,
    "opencode": opencode,
    "gemini-cli": gemini_cli,
    "langchain": lambda: {"messages": [{"type": message["type"], "data": message} for message in langchain()]},
    "openhands-0": openhands_0,
    "openhands-0-evaluation": lambda: {"instance_id": "o__parser-1", "history": openhands_0()},
    "swe-agent-0": swe_agent_0,
    "swe-agent-1": swe_agent_1,
    "mini-1": lambda: mini(in_text("```bash\nCOMMAND\n```"), "1"),
    "mini-2": lambda: mini([*openai_chat(), {"role": "exit", "content": "diff"}]),
    "mini-2-text": lambda: mini(with_actions("```mswea_bash_command\nCOMMAND\n```")),
    "mini-2-xml": lambda: mini(with_actions("<mswea_bash_command>COMMAND</mswea_bash_command>")),
    "mini-2-own-pattern": lambda: mini(with_actions("COMMAND")),
    "mini-2-responses": mini_on_responses,
    "xml-function": lambda: in_text("<function=bash>\n<parameter=command>COMMAND</parameter>\n</function>"),
    "xml-unclosed": lambda: in_text("<tool_call>\n<function=bash>\n<parameter=command>\nCOMMAND\n</parameter>\n"),
    "xml-invoke": lambda: in_text(
        '<function_calls><invoke name="bash"><parameter name="command">COMMAND</parameter></invoke></function_calls>'
    ),
    "xml-json": lambda: in_text('<tool_call>\n{"name": "bash", "arguments": {"command": "COMMAND"}}\n</tool_call>'),
}
LINES = {
    "claude-code": claude_code,
    "claude-code-stream": lambda: claude_code(stream=True),
    "codex": codex,
    "pi": pi,
    "gemini-cli-lines": lambda: [{"sessionId": "s"}, *gemini_cli()["messages"]],
    "openhands-1": openhands_1,
    "message-lines": openai_chat,
    "run-lines": lambda: [{"messages": openai_chat()}],
}
FORMATS = [*DOCUMENTS, *LINES]


def log_text(name, change=lambda value: value):
    if name in DOCUMENTS:
        return json.dumps(change(DOCUMENTS[name]()), indent=1, ensure_ascii=False)
    return "".join(json.dumps(change(line), ensure_ascii=False) + "\n" for line in LINES[name]())


def write_logs(folder, runs=6):
    """Runs with outputs long enough to label. After each, the agent quotes its third line."""
    folder.mkdir(exist_ok=True)
    for run in range(runs):
        outputs = [listing(30 + turn, seed=run + turn) for turn in range(4)]
        thoughts = ["Start.", *(f"So `{output.splitlines()[2]}` it is." for output in outputs)]
        turns = [(thoughts[turn], [(f"cat file{turn}.py", output)]) for turn, output in enumerate(outputs)]
        (folder / f"run{run}.json").write_text(json.dumps(openai_chat(turns, f"Fix bug {run}.")))
    return folder
