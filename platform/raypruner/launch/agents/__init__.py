"""The agents that `raypruner run` knows. A new one is a module here and a row in this table."""

from raypruner.launch.agents import claude, codex, mini, opencode
from raypruner.launch.command import AgentKind

AGENTS = {
    "claude": AgentKind(claude.Claude, "npm install -g @anthropic-ai/claude-code", claude.OTHER_SUBCOMMANDS),
    "codex": AgentKind(codex.Codex, "npm install -g @openai/codex", codex.OTHER_SUBCOMMANDS),
    "opencode": AgentKind(opencode.Opencode, "npm install -g opencode-ai", opencode.OTHER_SUBCOMMANDS),
    "mini": AgentKind(mini.Mini, "pip install mini-swe-agent"),
}
