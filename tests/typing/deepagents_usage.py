"""Uses of `DeepAgents` for strict mypy. Each wrong one has an ignore, which mypy reports if it is not needed."""

import os
from typing import Any

from harness.adapters import DeepAgents
from harness.adapters.deepagents.keywords import DeepAgentsKeywords, McpServerDict
from harness.bridge.host.settings import Endpoint, Reconnect


def prefixed(*, credential: str, environment_variable_name: str) -> str:
    return f"sk-{credential}"


async def prefixed_later(credential: str, **_: str) -> str:
    return f"sk-{credential}"


def takes_other_keywords(value: str) -> str:
    return value


def correct(variables: dict[str, str], loaded: dict[str, Any]) -> None:
    DeepAgents()
    DeepAgents(auth="ai-gateway")
    DeepAgents(auth={"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": "http://127.0.0.1:1"})
    DeepAgents(auth=variables, credential_forwarding=prefixed)
    DeepAgents(auth=os.environ, credential_forwarding=prefixed_later)
    DeepAgents(thinking={"type": "adaptive"}, effort="high", mcp_servers={"docs": {"url": "https://example.com/mcp"}})
    DeepAgents(thinking={"type": "enabled", "budget_tokens": 2000, "display": "summarized"}, recursion_limit=50)
    DeepAgents(thinking={"type": "disabled"}, effort=None)
    DeepAgents(
        mcp_servers={
            "own": {"command": "python", "args": ["server.py"], "env": {"A": "1"}, "defaultToolTimeout": 5000},
            "old": {"url": "https://example.com/sse", "transport": "sse", "headers": {"Authorization": "Bearer x"}},
        }
    )
    DeepAgents(port=4000, port_endpoint={"url": "ws://127.0.0.1:4000"}, reconnect={"max_elapsed_ms": 1000})
    DeepAgents(port_endpoint=Endpoint(url="ws://127.0.0.1:4000"), reconnect=Reconnect(heartbeat_ms=100))
    DeepAgents(bind_address="0.0.0.0", startup_timeout_ms=5000, idle_timeout_ms=60_000, bridge_command="./bridge")
    DeepAgents(mint_bridge_token=lambda sandbox_id: sandbox_id.upper())
    DeepAgents(**loaded)

    servers: dict[str, McpServerDict] = {"docs": {"url": "https://example.com/mcp"}}
    keywords: DeepAgentsKeywords = {"effort": "low", "mcp_servers": servers}
    sorted(DeepAgents(**keywords).builtin_tools)


def wrong() -> None:
    DeepAgents("auto")  # type: ignore[arg-type, call-arg]
    DeepAgents(efort="low")  # type: ignore[call-arg]
    DeepAgents(model="claude-sonnet-4-6")  # type: ignore[call-arg]
    DeepAgents(effort="huge")  # type: ignore[arg-type]
    DeepAgents(auth="direct")  # type: ignore[arg-type]
    DeepAgents(recursion_limit="5")  # type: ignore[arg-type]
    DeepAgents(credential_forwarding=takes_other_keywords)  # type: ignore[arg-type]
    DeepAgents(thinking={"type": "enabled"})  # type: ignore[arg-type]
    DeepAgents(thinking={"type": "adaptive", "budget_tokens": 2000})  # type: ignore[arg-type]
    DeepAgents(thinking={"type": "adaptive", "display": "full"})  # type: ignore[arg-type]
    DeepAgents(mcp_servers={"a": "npx server"})  # type: ignore[dict-item]
    DeepAgents(mcp_servers={"a": {"command": "x", "args": "-v"}})  # type: ignore[typeddict-item]
    DeepAgents(mcp_servers={"a": {"command": "x", "headers": {}}})  # type: ignore[dict-item]
    DeepAgents(mcp_servers={"a": {"url": "x", "allowedTools": []}})  # type: ignore[dict-item]
    DeepAgents(port_endpoint={"uri": "ws://127.0.0.1:4000"})  # type: ignore[arg-type]
    DeepAgents(reconnect={"heartbeat_ms": "often"})  # type: ignore[arg-type]
