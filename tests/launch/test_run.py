"""`raypruner run` around a stand-in for an agent, with the real proxy."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from isolation import Desk, wait_until
from provider import ScriptedProvider
from scripted_models import TASK, ClaudeTools, create_project

# It reports what it was given and each signal, and ends with the code that it is sent.
STAND_IN = f"""#!{sys.executable} -IS
import json, os, signal, sys
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: os.write(1, signal.Signals(number).name.encode() + b"\\n"))
print(json.dumps({{"arguments": sys.argv[1:], "environment": dict(os.environ), "tty": os.isatty(0)}}), flush=True)
while (line := sys.stdin.readline().strip()) == "stop":
    os.kill(os.getpid(), signal.SIGTSTP)
sys.exit(int(line or 0))
"""
NO_REQUEST, NO_OUTPUT = "no request of the agent's", "no request held a tool output"
HELLO = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}


@pytest.fixture(scope="module")
def provider():
    with socket.create_server(("127.0.0.1", 0)) as listener, ScriptedProvider(listener) as provider:
        yield provider


def desk_with_stand_in(folder, provider):
    desk = Desk(folder)
    desk.point_makers_at(provider.url)
    (desk.programs / "claude").write_text(STAND_IN)
    (desk.programs / "claude").chmod(0o755)
    return desk


@pytest.fixture(scope="module")
def shared_desk(tmp_path_factory, provider):
    """Its proxy starts once, for the tests that do not mind."""
    with desk_with_stand_in(tmp_path_factory.mktemp("desk"), provider) as desk:
        yield desk


@pytest.fixture
def desk(tmp_path, provider):
    with desk_with_stand_in(tmp_path, provider) as desk:
        yield desk


def start(desk, *words):
    process = desk.start(*desk.raypruner_run, *words, stdin=subprocess.PIPE, start_new_session=True)
    process.given = json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))
    process.url = process.given["environment"].get("ANTHROPIC_BASE_URL")
    return process


def end(process, code=0):
    """Returns its last line."""
    errors = process.communicate(f"{code}\n", timeout=60)[1]
    assert process.returncode == code
    return errors.splitlines()[-1]


def user(content):
    return {"role": "user", "content": content}


def answers(url):
    try:
        return httpx.post(f"{url}/v1/messages", json=HELLO, trust_env=False, timeout=60).is_success
    except httpx.TransportError:
        return False


def test_the_agent_gets_its_arguments_and_environment_and_gives_its_exit_code(shared_desk):
    arguments = ["--head", "x", "--help", "a=b", "", "two words\n$HOME", "--", "--budget"]
    process = start(shared_desk, "claude", *arguments)
    grant, *passed = process.given["arguments"]
    assert passed == arguments
    assert os.stat(re.fullmatch(r"--allowedTools=Read\(/(.*)/\*\*\)", grant)[1]).st_mode & 0o777 == 0o700
    added = dict(process.given["environment"].items() - shared_desk.environment.items())
    assert added.keys() == {"ANTHROPIC_BASE_URL", "ENABLE_TOOL_SEARCH", "RAYPRUNER_REPLACED"}
    assert NO_REQUEST in end(process, 7)
    assert list(shared_desk.project.iterdir()) == []


def test_a_subcommand_that_starts_no_session_runs_as_it_is(desk):
    result = desk.run(*desk.raypruner_run, "claude", "mcp", "list")
    assert (json.loads(result.stdout)["arguments"], result.stderr, desk.proxies()) == (["mcp", "list"], "", [])


def test_runs_share_a_proxy_that_ends_after_the_last_of_them(desk):
    words = [*desk.raypruner_run, "--linger=0", "claude"]
    first, second = (desk.start(*words, stdin=subprocess.PIPE) for _ in range(2))
    urls = [json.loads(one.stdout.readline())["environment"]["ANTHROPIC_BASE_URL"] for one in (first, second)]
    (proxy,) = desk.proxies()
    assert len(set(urls)) == 2
    assert all(url.startswith(proxy.url) for url in urls)
    assert answers(urls[0])
    assert NO_OUTPUT in end(first)
    wait_until(lambda: len(list(desk.home.glob("raypruner/proxies/*/runs/*"))) == 1)  # the proxy has noticed
    assert desk.proxies() == [proxy]
    assert answers(urls[1])
    second.kill()  # which leaves it no chance to say so
    second.communicate()
    wait_until(lambda: not answers(urls[1]) if not desk.proxies() else False)


def test_a_proxy_that_crashes_comes_back_at_the_same_address(shared_desk):
    process = start(shared_desk, "claude")
    (before,) = shared_desk.proxies()
    os.kill(before.pid, signal.SIGKILL)
    wait_until(lambda: shared_desk.proxies() not in ([], [before]))
    assert answers(process.url)
    end(process)


def test_a_run_keeps_the_users_base_url_and_so_does_a_run_inside_it(desk, provider):
    desk.environment["ANTHROPIC_BASE_URL"] = f"{provider.url}/mine/"
    outer = start(desk, "claude")
    desk.environment = outer.given["environment"]
    inner = start(desk, "claude")
    assert len(desk.proxies()) == 1
    assert answers(inner.url)
    assert provider.received[-1].path == "/mine/v1/messages"
    assert NO_OUTPUT in end(inner)
    assert NO_REQUEST in end(outer)


@pytest.mark.parametrize(
    ("options", "variables", "reason"),
    [
        (["--head", "./missing"], {}, "missing"),
        ([], {"RAYPRUNER_HOME": "/dev/null/home"}, "Not a directory"),
        ([], {"ANTHROPIC_BASE_URL": "https://me:secret@gateway.example"}, "password"),
    ],
)
def test_the_agent_starts_although_the_proxy_cannot(desk, options, variables, reason):
    desk.environment |= variables
    process = start(desk, *options, "claude", "Fix it.")
    assert (process.given["arguments"], process.given["environment"]) == (["Fix it."], desk.environment)
    line = end(process, 3)
    assert line.startswith("raypruner: saved nothing: ")
    assert reason in line
    assert "secret" not in line


@pytest.mark.parametrize(
    ("words", "message"),
    [(["vim"], "claude, codex"), (["./codex"], "npm install"), (["recal=1", "claude"], "recal"), (["a=b"], "name the")],
)
def test_mistakes_are_named(shared_desk, words, message):
    result = shared_desk.run(*shared_desk.raypruner_run, *words)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_signals_reach_the_agent_and_spare_the_proxy(shared_desk):
    process = start(shared_desk, "claude")
    proxies = shared_desk.proxies()
    for number in (signal.SIGINT, signal.SIGHUP):
        process.send_signal(number)
        assert process.stdout.readline() == f"{number.name}\n"
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(60) == 128 + signal.SIGTERM
    assert process.communicate()[1].splitlines()[-1].startswith("raypruner: ")
    assert shared_desk.proxies() == proxies


def test_in_a_terminal_ctrl_c_arrives_once_and_a_stopped_agent_returns_to_the_shell(shared_desk):
    with shared_desk.terminal("bash", "--norc", "--noediting", "-i") as terminal:
        shell = psutil.Process(terminal.process.pid)
        terminal.type(f"{' '.join(shared_desk.raypruner_run)} claude\n", until='"tty": true')
        terminal.type("\x03", until="SIGINT")
        for stop in ("stop\n", "\x1a"):
            terminal.type(stop, until="Stopped")
            terminal.type("fg\n", until=" claude")
            wait_until(lambda: all(one.status() != "stopped" for one in shell.children(recursive=True)))
        terminal.type("5\n", until="raypruner: ")
        terminal.type("echo code $?\n", until="code 5")
        assert terminal.screen.count("SIGINT") == 1


def test_counting_tokens_gets_the_pruned_history_which_alone_fits_the_thinking(desk, provider):
    create_project(desk.project)
    process, call = start(desk, "max_wait_s=60", "claude"), ClaudeTools().shell("cat lib/shlex.py")
    request = {**HELLO, "thinking": {"type": "adaptive"}, "tools": [{"name": "Bash"}], "messages": [user(TASK)]}

    def post(url, **changes):
        return httpx.post(url, json=request | changes, trust_env=False, timeout=90)

    provider.play(call for _ in range(1))
    request["messages"].append({"role": "assistant", "content": post(f"{process.url}/v1/messages").json()["content"]})
    result = {"type": "tool_result", "tool_use_id": request["messages"][-1]["content"][-1]["id"]}
    request["messages"].append(user([result | {"content": (desk.project / "lib/shlex.py").read_text()}]))
    answer = post(f"{process.url}/v1/messages").json()["content"]
    request["messages"] += [{"role": "assistant", "content": answer}, user("Go on.")]

    assert post(f"{process.url}/v1/messages/count_tokens").is_success
    assert "different conversation" in post(f"{provider.url}/v1/messages/count_tokens").text
    marked = [user([{"type": "text", "text": "Hello.", "cache_control": {"type": "ephemeral"}}] * 5)]
    assert "at most 4" in post(f"{process.url}/v1/messages", messages=marked).text
    assert "pruned 1 of 1" in end(process)
