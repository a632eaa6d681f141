"""The settings of the Deep Agents adapter."""

from collections.abc import Awaitable, Callable
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from harness._util.models import Settings
from harness.bridge.host.settings import BridgeSettings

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


_ANY_SERVER_KEYS: dict[str, type] = {"transport": str, "type": str, "defaultToolTimeout": Real, "description": str}
_STDIO_KEYS = {"command": str, "args": list, "env": dict, "cwd": str, "encoding": str, "stderr": str, "restart": dict}
_URL_KEYS = {"url": str, "headers": dict, "automaticSSEFallback": bool, "reconnect": dict}


def _check_mcp_server(server: dict[str, Any]) -> dict[str, Any]:
    """A key that we do not know may be meant to restrict or to authenticate, so it is refused."""
    if ("command" in server) == ("url" in server):
        raise ValueError("an MCP server needs either a command or a url")
    transports = ("stdio",) if "command" in server else ("http", "sse")
    for key in ("transport", "type"):
        if server.get(key, transports[0]) not in transports:
            raise ValueError(f"{key} must be {' or '.join(map(repr, transports))} for this server")
    shapes = {**(_STDIO_KEYS if "command" in server else _URL_KEYS), **_ANY_SERVER_KEYS}
    for key, value in server.items():
        if key not in shapes:
            raise ValueError(f"{key} cannot be applied to this MCP server, whose keys are {', '.join(shapes)}")
        if not isinstance(value, shapes[key]):
            raise ValueError(f"{key} must be a {shapes[key].__name__}")
    if server.get("defaultToolTimeout", 1) <= 0:
        raise ValueError("defaultToolTimeout must be greater than 0")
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
