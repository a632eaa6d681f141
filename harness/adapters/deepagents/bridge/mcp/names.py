"""The names under which MCP tools are offered to the model."""

import re
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256

from harness._util import codec
from harness.adapters.deepagents.bridge.builtins import MCP_PREFIX
from harness.adapters.deepagents.bridge.mcp.tool import McpTool

_LONGEST = 64  # the least that any vendor behind the gateway takes
_DIGITS = 8


def named_tools(servers: Mapping[str, Mapping[str, McpTool]]) -> dict[str, McpTool]:
    """Each tool of each server under a name of its own, which does not depend on the order of either."""
    wanted = {}
    for server in servers:
        for tool in servers[server]:
            wanted[server, tool] = f"{MCP_PREFIX}{server}__{tool}"
    cleaned = {key: re.sub(r"[^A-Za-z0-9_-]", "_", name) for key, name in wanted.items()}
    wanted_counts = Counter(wanted.values())
    cleaned_counts = Counter(cleaned.values())
    tools = {}
    for (server, tool), name in cleaned.items():
        # A name that needed no cleaning is kept, even if cleaning gives another tool the same.
        counts = wanted_counts if name == wanted[server, tool] else cleaned_counts
        if counts[name] > 1 or len(name) > _LONGEST:
            digest = sha256(codec.dumps([server, tool])).hexdigest()[:_DIGITS]
            name = f"{_shortened(name, _LONGEST - _DIGITS - 1)}_{digest}"
        tools[name] = servers[server][tool]
    return tools


def _shortened(name: str, length: int) -> str:
    """The start names the server and the end the tool, so the middle goes."""
    return name if len(name) <= length else name[: length // 2] + name[length // 2 - length :]
