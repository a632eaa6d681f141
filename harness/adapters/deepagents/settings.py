"""The settings of the Deep Agents adapter."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from harness.bridge.host.settings import BridgeSettings
from harness.models import Settings

Display = Literal["summarized", "omitted"]


class AdaptiveThinking(Settings):
    type: Literal["adaptive"]
    display: Display | None = None


class EnabledThinking(Settings):
    type: Literal["enabled"]
    budget_tokens: int = Field(alias="budget_tokens", gt=0)
    display: Display | None = None


class DisabledThinking(Settings):
    type: Literal["disabled"]


def _check_mcp_server(server: dict[str, Any]) -> dict[str, Any]:
    """Other keys of LangChain's format pass, so that a definition written for it still works."""
    if ("command" in server) == ("url" in server):
        raise ValueError("an MCP server needs either a command or a url")
    transports = ("stdio",) if "command" in server else ("http", "sse")
    for key in ("transport", "type"):
        if server.get(key, transports[0]) not in transports:
            raise ValueError(f"{key} must be {' or '.join(map(repr, transports))} for this server")
    shapes = {"command": str, "url": str, "cwd": str, "args": list, "env": dict, "headers": dict}
    for key, shape in shapes.items():
        if not isinstance(server.get(key, shape()), shape):
            raise ValueError(f"{key} must be a {shape.__name__}")
    return server


Thinking = Annotated[AdaptiveThinking | EnabledThinking | DisabledThinking, Field(discriminator="type")]
McpServer = Annotated[dict[str, Any], AfterValidator(_check_mcp_server)]


class DeepAgentsSettings(BridgeSettings):
    auth: Literal["auto", "anthropic", "ai-gateway"] | dict[str, str] = Field(default="auto", repr=False)
    credential_forwarding: Callable[..., str | Awaitable[str]] | None = None
    thinking: Thinking | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    recursion_limit: int | None = Field(default=None, gt=0)
    mcp_servers: dict[str, McpServer] | None = Field(default=None, repr=False)
