"""An MCP tool as the rest of the bridge sees it. Importing this does not load the MCP SDK."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.outcome import CallOutcome


class McpTool(NamedTuple):
    """A tool of a connected server."""

    description: str
    input_schema: JsonObject
    call: Callable[[JsonObject], Awaitable[tuple[CallOutcome, JsonObject | None]]]
    """Takes the arguments. Returns the outcome, and the result as the server sent it, if it sent one."""
