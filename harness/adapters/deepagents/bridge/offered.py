"""The tools that a turn offers the model besides the built-in ones."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from harness._util.json_values import JsonObject
from harness._util.models import suggestion
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME, MCP_PREFIX
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.adapters.deepagents.bridge.output import OutputTool
from harness.adapters.deepagents.bridge.schemas import tool_definition
from harness.errors import TurnError


class OfferedTools(NamedTuple):
    """The host's and the MCP servers' tools, a warning for each that is left out, and the tool for the answer."""

    definitions: list[JsonObject]
    warnings: list[JsonObject]
    output: OutputTool | None


def offered_tools(start: DeepAgentsStart, mcp_tools: Mapping[str, McpTool]) -> OfferedTools:
    """What the turn offers. A host tool displaces an MCP tool of its name.

    Raises `TurnError` if a subagent is to have an MCP tool that does not exist.
    """
    specs = {name: (tool.description, tool.input_schema) for name, tool in mcp_tools.items()}
    for tool in start.get("tools") or ():
        specs[tool["name"]] = (tool.get("description") or "", tool.get("inputSchema") or {})
    _check_mcp_names(start, specs)
    definitions = []
    warnings = []
    for name, (description, schema) in specs.items():
        if definition := tool_definition(name, description, schema):
            definitions.append(definition)
        else:
            details = "A model's call is always an object, and this tool's schema allows none"
            warnings.append({"type": "unsupported-tool", "tool": name, "details": details})
    output = None
    response_format = start.get("responseFormat") or {}
    if response_format.get("type") == "json":
        output = OutputTool(response_format, taken_names={*specs, *BY_NATIVE_NAME})
    return OfferedTools(definitions, warnings, output)


def _check_mcp_names(start: DeepAgentsStart, known: Collection[str]) -> None:
    """The host has checked the other names of a subagent's tools."""
    for subagent in start.get("subagents") or ():
        for name in subagent.get("tools") or ():
            if name.startswith(MCP_PREFIX) and name not in known and start.get("mcpServers"):
                problem = f"there is no tool named {name!r}{suggestion(name, known)}"
                raise TurnError(f"The tools of subagent {subagent['name']!r}: {problem}")
