"""The real agents, on their default models, through `raypruner run` with its default settings.

Each test skips where its agent is not installed. `isolation.py` says where agents are looked for.
"""

import base64
import json
import subprocess
import time

import pytest
from isolation import Desk, private_network
from provider import ScriptedProvider
from scripted_models import (
    LOG,
    MARKER,
    MIGRATE,
    MODULES,
    TASK,
    ClaudeTools,
    CodexTools,
    OpencodeTools,
    ShellTools,
    create_project,
    follows_markers,
    reads_modules,
)

pytestmark = pytest.mark.slow
KEY = "sk-made-up"
# Claude Code asks before a command that may change things. It is given no leave to read anything.
CLAUDE = ["claude", "-p", TASK, f"--allowedTools=Bash({MIGRATE})"]
CODEX = ["codex", "exec", TASK]
# On busy cores the default wait would let some outputs go whole. These tests are of the way to the provider, so they
# cut source files harder than the default, which keeps many of them whole.
SETTINGS = ["max_wait_s=60", "gain.quote_weight=5"]


@pytest.fixture
def network():
    with private_network() as (listener, enter), ScriptedProvider(listener) as provider:
        yield provider, enter


@pytest.fixture
def provider(network):
    return network[0]


@pytest.fixture
def desk(network, tmp_path):
    provider, enter = network
    with Desk(tmp_path, enter) as desk:
        create_project(desk.project)
        subprocess.run(["git", "init", "-q"], cwd=desk.project, env=desk.environment, check=True)
        desk.point_makers_at(provider.url)
        yield desk


def run(desk, provider, model, *command):
    desk.install(command[0])
    provider.play(model)
    result = desk.run(*desk.raypruner_run, *SETTINGS, *command)
    if provider.error:
        raise provider.error
    assert result.returncode == 0, result.stderr
    assert "without pruning" not in result.stderr
    return result


def check_whole_run(desk, provider, tools, *command, path, then=()):
    fetched = []

    def model():
        yield from follows_markers(tools, desk.project, fetched)
        yield from then

    result = run(desk, provider, model(), *command)
    assert len(provider.turns) >= 12
    assert provider.refusals == []
    assert {turn.path for turn in provider.turns} == {path}
    outputs = provider.turns[-1].outputs()
    assert sum(bool(MARKER.search(tools.text(output))) for output in outputs) > len(MODULES) // 2
    for turn in provider.turns:
        assert turn.outputs() == outputs[: len(turn.outputs())]

    by_range, from_file = fetched
    assert by_range.path.is_relative_to(desk.project)
    assert from_file.path.is_relative_to(desk.home)
    assert from_file.path.stat().st_mode & 0o077 == 0
    for one, original in ((by_range, by_range.path.read_text().splitlines()), (from_file, LOG)):
        hidden = original[one.first - 1 : one.last]
        assert one.lines == hidden
        assert any(line not in one.pruned for line in hidden)
    assert "saved" in result.stderr.splitlines()[-1]
    assert "nothing" not in result.stderr.splitlines()[-1]


def sent(provider, header):
    return {turn.headers.get(header) for turn in provider.turns}


def was_pruned(provider):
    return any("(filtered " in output for output in provider.turns[-1].outputs())


def log_in_to_chatgpt(desk, provider):
    claims = {
        "exp": 4102444800,
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "7"},
    }
    parts = [
        base64.urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") for one in ({"alg": "none"}, claims)
    ]
    token = ".".join([*parts, "made-up"])
    tokens = {"id_token": token, "access_token": token, "refresh_token": "made-up", "account_id": "7"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    desk.write(".codex/auth.json", json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now}))
    # For the account's own routes, which Codex would otherwise try to reach for half a minute.
    desk.write(".codex/config.toml", f'chatgpt_base_url = "{provider.url}/account"\n')
    return token


def test_claude_code(desk, provider):
    desk.environment["RAYPRUNER_HOME"] = str(desk.home / "Application Support (mine)")
    desk.environment["ANTHROPIC_API_KEY"] = KEY
    check_whole_run(desk, provider, ClaudeTools(), *CLAUDE, path="/anthropic/v1/messages")
    last = provider.turns[-1].body
    assert sent(provider, "x-api-key") == {KEY}
    assert json.dumps(last["messages"]).count('"signature"') == len(provider.turns) - 1
    assert "ToolSearch" in [tool["name"] for tool in last["tools"]]
    assert not (desk.home / ".claude" / "settings.json").exists()


def test_claude_code_in_a_terminal_asks_nothing_new(desk, provider):
    desk.install("claude")
    desk.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-made-up"
    state = {"hasCompletedOnboarding": True, "projects": {str(desk.project): {"hasTrustDialogAccepted": True}}}
    desk.write(".claude.json", json.dumps(state))
    desk.environment["ANTHROPIC_BASE_URL"] = provider.url  # or it would first check that it can reach Anthropic
    provider.play(reads_modules(ClaudeTools(), desk.project, MODULES[1:4]))
    with desk.terminal(*desk.raypruner_run, *SETTINGS, "claude", TASK) as terminal:
        terminal.type("", until="Done.")
        terminal.type("/exit\r", until="raypruner: saved")
        assert terminal.process.wait(60) == 0
    assert was_pruned(provider)


def test_codex_with_a_key(desk, provider):
    desk.write(".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": KEY}))
    check_whole_run(desk, provider, CodexTools(), *CODEX, path="/openai/v1/responses")
    assert sent(provider, "authorization") == {f"Bearer {KEY}"}


def test_codex_with_a_chatgpt_log_in(desk, provider):
    token = log_in_to_chatgpt(desk, provider)
    check_whole_run(desk, provider, CodexTools(), *CODEX, path="/chatgpt/responses")
    assert sent(provider, "authorization") == {f"Bearer {token}"}
    assert {request.path.split("/")[1] for request in provider.received} == {"chatgpt", "account"}


def test_opencode(desk, provider):
    desk.environment["ANTHROPIC_API_KEY"] = KEY
    check_whole_run(desk, provider, OpencodeTools(), "opencode", "run", TASK, path="/anthropic/v1/messages")
    assert sent(provider, "x-api-key") == {KEY}


def test_mini(desk, provider):
    desk.environment |= {"OPENAI_API_KEY": KEY, "MSWEA_CONFIGURED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    tools, command = ShellTools(), ["mini", "-m", "openai/gpt-4.1", "-t", TASK, "--yolo", "--exit-immediately"]
    submit = [tools.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]
    check_whole_run(desk, provider, tools, *command, path="/openai/v1/chat/completions", then=submit)


def short_run(desk, provider, tools, *command, names=MODULES[1:4]):
    provider.received.clear()
    run(desk, provider, reads_modules(tools, desk.project, names), *command)
    assert was_pruned(provider)
    assert provider.refusals == []


def test_claude_code_with_a_subscription_and_a_gateway_in_its_settings(desk, provider):
    desk.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-made-up"
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": f"{provider.url}/gateway"}})
    path = desk.write(".claude/settings.json", settings)
    short_run(desk, provider, ClaudeTools(), *CLAUDE, "--settings", '{"model": "claude-opus-5-5"}')
    assert {request.path.split("/")[1] for request in provider.received} == {"gateway"}
    assert sent(provider, "authorization") == {"Bearer sk-ant-oat01-made-up"}
    assert provider.turns[-1].body["model"] == "claude-opus-5-5"
    assert path.read_text() == settings


@pytest.mark.parametrize(
    ("cloud", "variables", "ending"),
    [
        ("VERTEX", {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}, ":streamRawPredict"),
        ("BEDROCK", {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-1"}, "/invoke-with-response-stream"),
    ],
)
def test_claude_code_on_a_cloud(desk, provider, cloud, variables, ending):
    desk.environment |= {f"CLAUDE_CODE_USE_{cloud}": "1", f"ANTHROPIC_{cloud}_BASE_URL": f"{provider.url}/cloud"}
    desk.environment |= variables
    short_run(desk, provider, ClaudeTools(), *CLAUDE)
    assert all(turn.path.startswith("/cloud/") and turn.path.endswith(ending) for turn in provider.turns)


def test_codex_with_a_provider_of_its_own(desk, provider):
    desk.environment["MY_KEY"] = KEY
    own = f'name = "Mine"\nbase_url = "{provider.url}/mine/v1"\nenv_key = "MY_KEY"\n'
    desk.write(".codex/config.toml", f'model_provider = "mine"\n[model_providers.mine]\n{own}')
    short_run(desk, provider, CodexTools(), *CODEX, "-c", "model_verbosity=low")
    assert {turn.path for turn in provider.turns} == {"/mine/v1/responses"}


def test_opencode_with_a_provider_of_its_own_whose_models_have_two_urls(desk, provider):
    models = {name: {"provider": {"api": f"{provider.url}/{name}/v1"}} for name in ("one", "two")}
    mine = {"npm": "@ai-sdk/openai-compatible", "options": {"apiKey": KEY}, "models": models}
    desk.write(".config/opencode/opencode.jsonc", "// Mine.\n" + json.dumps({"provider": {"mine": mine}}))
    short_run(desk, provider, OpencodeTools(), "opencode", "run", "-m", "mine/two", TASK)
    assert {turn.path for turn in provider.turns} == {"/two/v1/chat/completions"}


def test_claude_code_resumes_through_a_new_proxy_with_a_refreshed_token_and_without_the_proxy(desk, provider):
    desk.environment |= {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-first", "ANTHROPIC_BASE_URL": provider.url}
    short_run(desk, provider, ClaudeTools(), *CLAUDE)
    pruned = provider.turns[-1].outputs()
    desk.stop_proxies()
    desk.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-refreshed"
    short_run(desk, provider, ClaudeTools(), "claude", "-p", "Go on.", "--continue", names=MODULES[4:5])
    assert provider.turns[-1].outputs()[:3] == pruned

    assert desk.run("claude", "-p", "Go on.", "--continue").returncode == 0
    assert not was_pruned(provider)
    assert len(provider.refusals) == 1
    assert '"signature"' not in json.dumps(provider.turns[-1].body["messages"])


def test_codex_resumes_with_and_without_the_proxy(desk, provider):
    desk.write(".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": KEY}))
    desk.write(".codex/config.toml", f'openai_base_url = "{provider.url}/v1"\n')
    short_run(desk, provider, CodexTools(), *CODEX)
    pruned, resume = provider.turns[-1].outputs(), ["codex", "exec", "resume", "--last", "Go on."]
    short_run(desk, provider, CodexTools(), *resume, names=[])
    assert provider.turns[-1].outputs() == pruned

    assert desk.run(*resume).returncode == 0
    assert len(provider.turns[-1].outputs()) == 3
    assert not was_pruned(provider)


def test_opencode_resumes_without_the_proxy(desk, provider):
    desk.environment |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"{provider.url}/v1"}
    short_run(desk, provider, OpencodeTools(), "opencode", "run", TASK)
    assert desk.run("opencode", "run", "--continue", "Go on.").returncode == 0
    assert len(provider.turns[-1].outputs()) == 3
    assert not was_pruned(provider)
