import pytest

from harness.adapters import DeepAgents
from harness.errors import SettingsError


def test_settings_take_upstreams_spelling():
    assert (
        DeepAgents(recursionLimit=5, mcpServers={}).settings == DeepAgents(recursion_limit=5, mcp_servers={}).settings
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"efort": "low"}, "did you mean 'effort'"),
        ({"model": "claude-opus-4-1"}, "a setting of the agent"),
        ({"effort": "huge"}, "'xhigh'"),
        ({"auth": "direct"}, "'anthropic'"),
        ({"thinking": {"type": "enabled"}}, "budget_tokens"),
        ({"max_tokens": 0}, "greater than 0"),
        ({"temperature": -1}, "greater than or equal to 0"),
        ({"temperature": float("inf")}, "finite"),
        ({"max_tokens": 4096, "context_window": 4096}, "less than context_window"),
        ({"recursion_limit": 0}, "greater than 0"),
        ({"mcp_servers": {"a": "npx server"}}, "dictionary"),
        ({"mcp_servers": {"a": {}}}, "either a command or a url"),
        ({"mcp_servers": {"a": {"command": "x", "type": "http"}}}, "type must be 'stdio'"),
        ({"mcp_servers": {"a": {"command": "x", "args": "-v"}}}, "args must be a list"),
        ({"mcp_servers": {"a": {"command": "x", "allowedTools": ["read"]}}}, "allowedTools cannot be applied"),
        ({"mcp_servers": {"a": {"command": "x", "disabled": True}}}, "disabled cannot be applied"),
        ({"mcp_servers": {"a": {"command": "x", "headers": {}}}}, "headers cannot be applied"),
        ({"mcp_servers": {"a": {"url": "x", "authProvider": {}}}}, "authProvider cannot be applied"),
        ({"mcp_servers": {"a": {"url": "x", "outputHandling": "artifact"}}}, "outputHandling cannot be applied"),
        ({"mcp_servers": {"a": {"url": "x", "automaticSSEFallback": "no"}}}, "must be a bool"),
        ({"mcp_servers": {"a": {"url": "x", "defaultToolTimeout": 0}}}, "greater than 0"),
    ],
)
def test_a_bad_setting_is_refused_at_construction(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        DeepAgents(**settings)


def test_secrets_stay_out_of_the_settings_repr():
    servers = {"a": {"url": "https://example.com", "headers": {"Authorization": "hunter2"}}}
    assert "hunter2" not in repr(DeepAgents(auth={"ANTHROPIC_API_KEY": "hunter2"}, mcp_servers=servers).settings)
