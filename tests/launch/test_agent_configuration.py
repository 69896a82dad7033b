"""How each agent's own configuration is read and overridden. No agent runs here."""

import json
import sys
from pathlib import Path

import pytest

from raypruner.launch.agents import AGENTS
from raypruner.launch.child import find_program
from raypruner.launch.command import CannotProxy, Command, Connection

MINE, OTHER = "https://gateway.example/llm", "https://other.example"
ANCHORED = {"env": {"ANTHROPIC_BASE_URL": MINE}, "permissions": {"deny": ["Edit(/secrets/**)"]}}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": "made-up"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "project" / ".git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


def write(name, content):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def connect(name, *arguments, program=None, **environment):
    """Returns the upstreams, and the command in which `via:URL` stands for the proxy in front of URL."""
    agent = AGENTS[name].read(Command(program or [str(Path.home() / "bin" / name)], arguments, environment))
    connection = Connection({one: f"via:{one}" for one in agent.upstreams}, Path("/originals"), Path.home())
    return agent.upstreams, agent.connect(connection)


def test_claude_gets_a_base_url_tool_search_and_the_originals():
    _, command = connect("claude", "Fix it.", "--", "--settings", KEEP="me")
    assert command.arguments == ["--allowedTools=Read(//originals/**)", "Fix it.", "--", "--settings"]
    assert command.environment == {"KEEP": "me", "ANTHROPIC_BASE_URL": "via:anthropic", "ENABLE_TOOL_SEARCH": "true"}


def test_tool_search_stays_as_the_user_or_their_gateway_had_it():
    assert connect("claude", ENABLE_TOOL_SEARCH="auto")[1].environment["ENABLE_TOOL_SEARCH"] == "auto"
    assert "ENABLE_TOOL_SEARCH" not in connect("claude", ANTHROPIC_BASE_URL=MINE)[1].environment


@pytest.mark.parametrize(
    ("variables", "name", "upstream"),
    [
        ({"ANTHROPIC_BASE_URL": MINE, "CLAUDE_CODE_USE_VERTEX": "0"}, "ANTHROPIC", MINE),
        (VERTEX, "ANTHROPIC_VERTEX", "https://us-east5-aiplatform.googleapis.com/v1"),
        (VERTEX | {"CLOUD_ML_REGION": "global"}, "ANTHROPIC_VERTEX", "https://aiplatform.googleapis.com/v1"),
        (VERTEX | {"CLOUD_ML_REGION": "eu"}, "ANTHROPIC_VERTEX", "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": MINE, "VERTEX_REGION_CLAUDE_X": "eu"}, "ANTHROPIC_VERTEX", MINE),
        (BEDROCK | {"AWS_REGION": "eu-west-1"}, "ANTHROPIC_BEDROCK", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": MINE}, "ANTHROPIC_FOUNDRY", MINE),
    ],
)
def test_claude_keeps_its_provider(variables, name, upstream):
    upstreams, command = connect("claude", **variables)
    assert upstreams == {upstream}
    assert command.environment == variables | {f"{name}_BASE_URL": f"via:{upstream}"}


@pytest.mark.parametrize(
    ("name", "arguments", "variables", "reason"),
    [
        ("claude", [], {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "signed"),
        ("claude", [], BEDROCK, "AWS_REGION"),
        ("claude", [], VERTEX | {"VERTEX_REGION_CLAUDE_X": "eu"}, "second region"),
        ("claude", [], {"CLAUDE_CODE_CLIENT_CERT": "a.pem"}, "client certificate"),
        ("claude", ["--bg", "Fix it."], {}, "background"),
        ("claude", ["--settings", "missing.json"], {}, "--settings"),
        ("claude", ["--settings", json.dumps(ANCHORED)], {}, "relative to itself"),
        ("codex", ["--oss"], {}, "--oss"),
        ("codex", ["-c", "model_provider=ollama"], {}, "ollama"),
        ("opencode", ["run", "--attach", "http://localhost:4096"], {}, "--attach"),
        ("opencode", [], {}, "`opencode models --verbose` failed"),
    ],
)
def test_a_set_up_that_the_proxy_would_break_is_named(name, arguments, variables, reason):
    with pytest.raises(CannotProxy, match=reason):
        connect(name, *arguments, **variables)


@pytest.mark.parametrize(("name", "file"), [("claude", ".claude/settings.json"), ("codex", ".codex/config.toml")])
def test_a_broken_file_does_not_send_a_gateways_key_to_the_maker(name, file):
    write(file, '{"env": ')
    with pytest.raises(CannotProxy, match=file):
        connect(name)


def test_claudes_settings_win_over_the_environment_and_ours_over_them(home):
    write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": MINE}})
    own = json.dumps({"model": "sonnet", "env": {"A": "1"}})
    upstreams, command = connect("claude", "--settings", own, "Fix it.", ANTHROPIC_BASE_URL=OTHER)
    assert upstreams == {MINE}
    assert command.arguments[1:] == ["--settings", own, f"--settings={home}/settings.json", "Fix it."]
    ours = {"model": "sonnet", "env": {"A": "1", "ANTHROPIC_BASE_URL": f"via:{MINE}"}}
    assert json.loads((home / "settings.json").read_text()) == ours
    assert connect("claude", "--setting-sources=project", ANTHROPIC_BASE_URL=OTHER)[0] == {OTHER}
    assert connect("claude", "--restricted")[0] == {"anthropic"}
    assert connect("claude", CLAUDE_CONFIG_DIR=str(home / "elsewhere"))[0] == {"anthropic"}


@pytest.mark.parametrize("variable", ["ANTHROPIC_BASE_URL", "https_proxy"])
def test_a_project_chooses_no_route_before_the_user_trusts_it(home, variable):
    write("project/.claude/settings.json", {"env": {variable: MINE}})
    with pytest.raises(CannotProxy, match="trust"):
        connect("claude")
    write(".claude.json", {"projects": {str(home / "project"): {"hasTrustDialogAccepted": True}}})
    assert AGENTS["claude"].read(Command(["claude"], [], {})).variables[variable] == MINE


@pytest.mark.parametrize("name", ["claude", "codex", "mini"])
def test_the_users_http_proxy_is_not_asked_for_loopback(name):
    environment = connect(name, HTTPS_PROXY=OTHER, NO_PROXY="intranet")[1].environment
    assert (environment["NO_PROXY"], environment["no_proxy"]) == ("intranet,127.0.0.1",) * 2


def test_codex_leaves_the_choice_of_maker_to_the_request():
    _, command = connect("codex", "exec", "Fix it.", OPENAI_BASE_URL="which Codex does not read")
    assert command.arguments == ["-c", "openai_base_url=via:auto", "exec", "Fix it."]


@pytest.mark.parametrize("own", [["-c", f'openai_base_url="{MINE}"'], [f"--config=openai_base_url={MINE}"]])
def test_our_override_follows_the_users_own(own):
    write(".codex/config.toml", f'openai_base_url = "{OTHER}"')
    _, command = connect("codex", "exec", *own, "Fix it.")
    assert command.arguments == ["exec", *own, "-c", f"openai_base_url=via:{MINE}", "Fix it."]


def test_codex_keeps_its_providers_and_profiles():
    providers = f'[model_providers.mine]\nbase_url = "{OTHER}"\n[model_providers.signed]\nbase_url = "{OTHER}/aws"'
    write(".codex/config.toml", f'model_provider = "mine"\n{providers}\naws.region = "eu-west-1"')
    write(".codex/work.config.toml", f'model_providers.mine.base_url = "{MINE}"')
    assert connect("codex")[0] == {"auto", OTHER}
    assert f"model_providers.mine.base_url=via:{MINE}" in connect("codex", "-p", "work")[1].arguments
    assert connect("codex", "exec", "--ignore-user-config")[0] == {"auto"}


def test_mini_keeps_the_base_urls_of_its_variables_and_dotenv_files():
    write(".config/mini-swe-agent/.env", f"ANTHROPIC_BASE_URL='{MINE}/v1/messages'\nOPENAI_API_BASE={MINE}")
    environment = connect("mini", OPENAI_API_BASE=OTHER)[1].environment
    assert (environment["ANTHROPIC_API_BASE"], environment["OPENAI_BASE_URL"]) == (f"via:{MINE}", f"via:{OTHER}")
    write(".env", f"OPENAI_BASE_URL={OTHER}/2")
    assert connect("mini")[0] == {MINE, f"{OTHER}/2"}


def test_mini_keeps_the_base_url_of_its_configuration():
    file, ours = str(write("own.yaml", f"model:\n  model_kwargs:\n    api_base: {MINE}")), "model.model_kwargs.api_base"
    assert connect("mini", "-c", file, "-y")[1].arguments == ["-c", file, "-c", f"{ours}=via:{MINE}", "-y"]
    assert connect("mini", MSWEA_MINI_CONFIG_PATH=file)[1].arguments == ["-c", file, "-c", f"{ours}=via:{MINE}"]
    assert connect("mini", "-c", file, "-c", f"{ours}={OTHER}")[0] == {OTHER}


def test_opencode_gets_a_url_for_each_provider_that_the_proxy_can_read():
    models = [
        ("anthropic", "a", "@ai-sdk/anthropic", ""),
        ("openai", "a", "@ai-sdk/openai", ""),
        ("mine", "a", "@ai-sdk/openai-compatible", ""),
        ("mixed", "a", "@ai-sdk/anthropic", f"{OTHER}/a"),
        ("mixed", "b", "@ai-sdk/google", f"{OTHER}/b"),
        ("copilot", "a", "@ai-sdk/openai-compatible", f"{OTHER}/c"),
        ("templated", "a", "@ai-sdk/openai-compatible", "https://${HOST}/v1"),
    ]
    listing = [{"providerID": one, "id": name, "api": {"npm": npm, "url": url}} for one, name, npm, url in models]
    config = {"provider": {"mine": {"options": {"baseURL": MINE}}}, "permission": {"external_directory": "deny"}}
    answers = {"debug": json.dumps(config), "models": "".join(f"x/y\n{json.dumps(m, indent=2)}\n" for m in listing)}
    program = [sys.executable, str(write("opencode.py", f"import sys; print({answers!r}[sys.argv[1]])"))]
    write(".local/share/opencode/auth.json", {"copilot": {"type": "oauth"}})
    _, command = connect("opencode", program=program, OPENAI_BASE_URL=OTHER, OPENCODE_CONFIG_CONTENT='{"model": "x"}')
    assert json.loads(command.environment["OPENCODE_CONFIG_CONTENT"]) == {
        "model": "x",
        "provider": {
            "anthropic": {"options": {"baseURL": "via:anthropic/v1"}},
            "openai": {"options": {"baseURL": f"via:{OTHER}"}},
            "mine": {"options": {"baseURL": f"via:{MINE}"}},
            "mixed": {"models": {"a": {"provider": {"api": f"via:{OTHER}/a"}}}},
        },
        "permission": {"external_directory": {"*": "deny", "/originals/*": "allow"}},
    }


def test_a_batch_file_of_npm_is_skipped_for_the_program_behind_it(home):
    shim = write("npm/codex.cmd", 'endLocal & "%_prog%"  "%dp0%\\node_modules\\@openai\\codex\\bin\\codex.js" %*\r\n')
    shim.chmod(0o755)
    assert find_program(str(shim))[1:] == [str(home / "npm/node_modules/@openai/codex/bin/codex.js")]
