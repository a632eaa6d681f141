"""Recognising the agent's own report of a host tool call, which would otherwise be shown twice.

The report and the MCP request travel apart and in either order. So a call that may be such a report is held, and
recognised when it ends: by then its request, if there is one, has arrived. No other event waits for it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness._util.json_values import JsonObject, as_object, walk
from harness.adapters.acp.bridge.naming import has_required_input, offered_names, plain_name, stated_names
from harness.adapters.acp.bridge.tool_call import EDIT_KINDS, ToolCallState

if TYPE_CHECKING:
    from harness.protocol.frames import ToolSpecDict

SERVER_NAME = "ai-sdk-harness-tools"
_SERVER_IDENTIFIER = SERVER_NAME.replace("-", "_")  # as agents spell it whose model calls tools from code

# The server's name as a word of its own, and the punctuation that joins it to a tool's name.
_SERVER_PREFIX = re.compile(
    rf"(?:(?<![\w-])|(?<=_))(?:{SERVER_NAME}|{_SERVER_IDENTIFIER})[^A-Za-z0-9-]+?(?=[A-Za-z0-9-])"
)
_NAME_END = re.compile(r"__|(?![\w-])")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A request to the MCP server. Its reply carries `token`."""

    token: str
    tool: str
    input: JsonObject


class Correlation:
    """Pairs one turn's requests to the MCP server with the agent's reports of them."""

    def __init__(self, tools: Sequence[ToolSpecDict]) -> None:
        # Each tool's own name and its schema, by every name that an agent may report it under.
        self._tools: dict[str, str] = {}
        self._schemas: dict[str, JsonObject | None] = {}
        offered = offered_names([tool["name"] for tool in tools]) if tools else {}
        for tool in tools:
            given = offered[tool["name"]]
            for alias in (given, plain_name(given)):
                self._tools[alias] = tool["name"]
                self._schemas[alias] = tool.get("inputSchema")
        self._named: dict[str, set[str]] = {}  # by a call's id, the aliases that its structured fields have named
        self._unmatched: dict[str, Invocation] = {}  # by token

    def invoked(self, invocation: Invocation) -> None:
        """Note a request, which now awaits its report."""
        self._unmatched[invocation.token] = invocation

    def observe(self, call: ToolCallState) -> None:
        """Note the host tools that a call's structured fields name now, since its next update may replace them."""
        if self._schemas:
            self._named.setdefault(call.id, set()).update(self._named_by(call))

    def is_surely_host_tool(self, call: ToolCallState) -> bool:
        """Whether a permission request can be left to the host's own approval. Titles do not count (CX-03)."""
        # Codex gives its MCP calls the kind of a command, and marks them as none.
        runs_command = call.kind == "execute" and call.fields.get("_meta", {}).get("is_mcp_tool_call") is not True
        if runs_command or call.kind in EDIT_KINDS or type(call.input) is not dict:
            return False
        return len({self._tools[alias] for alias in self._named.get(call.id, ())}) == 1

    def is_likely(self, call: ToolCallState) -> bool:
        """Whether the call names a host tool, or has the input of a request that awaits its report."""
        if not self._schemas:
            return False
        if self._tools_of(call):
            return True
        if not self.is_possible(call):
            return False
        return any(not call.input or _has_input(call, request) for request in self._unmatched.values())

    def is_possible(self, call: ToolCallState) -> bool:
        """Whether nothing rules a host tool out. Some agents give no sign of one but the token in its result."""
        if not self._schemas or call.kind not in (None, "other"):
            return False
        if names := stated_names(call.fields):
            return any(tool in name for name in names for tool in self._schemas)
        return not call.input or any(has_required_input(call.input, schema) for schema in self._schemas.values())

    def claim(self, call: ToolCallState) -> bool:
        """Pair a call that is over with the oldest request that it reports, and say whether there is one."""
        if not self._unmatched:
            return False
        request = self._request_of(call)
        if request:
            del self._unmatched[request.token]
        return request is not None

    def _request_of(self, call: ToolCallState) -> Invocation | None:
        for value in walk(call.fields):
            if type(value) is str and value in self._unmatched:
                return self._unmatched[value]
        tools = {self._tools[alias] for alias in self._tools_of(call)}
        named = [request for request in self._unmatched.values() if request.tool in tools]
        for request in named:
            if _has_input(call, request):
                return request
        # A call that failed with another input may never have reached the server.
        if named and (call.succeeded or not call.input):
            return named[0]
        return None

    def _tools_of(self, call: ToolCallState) -> set[str]:
        """The host tools that a call names in any way, also where the model chooses the words."""
        if not self._schemas:
            return set()
        if tools := self._named.get(call.id):
            return tools
        if tools := self._beside_server(_strings(call.input)):
            return tools
        if call.kind not in (None, "other"):
            return set()
        title = call.fields.get("title", "")
        words = re.findall(r"[\w.-]+", title) if SERVER_NAME in title else []
        return (self._schemas.keys() & words) | self._joined_in(title) | self._joined_in(call.id)

    def _named_by(self, call: ToolCallState) -> set[str]:
        """The host tools that a call names in its `name`, its `_meta` or the top level of its input."""
        name = call.fields.get("name")
        input = as_object(call.input)
        # The model writes the input, so it counts only where the call has no other tool's name.
        if name is not None:
            dispatches = "tool_input" in input and not name.startswith("mcp")
            if not dispatches and not any(tool in name for tool in self._schemas):
                return set()
        labels = _strings(name, call.fields.get("_meta"))
        tools = set()
        for label in labels + _strings(input.get("tool_name")):
            tools |= self._joined_in(label)
        if tools:
            return tools
        return self._beside_server(labels + [value for value in input.values() if type(value) is str])

    def _beside_server(self, values: list[str]) -> set[str]:
        """The tool among values that also hold the server's name. The arguments may name another, so the first wins."""
        if SERVER_NAME in values:
            for value in values:
                if value in self._schemas:
                    return {value}
        return set()

    def _joined_in(self, text: str) -> set[str]:
        """The tools that follow the server's name, as in `mcp__<server>__<tool>`."""
        tools = set()
        for prefix in _SERVER_PREFIX.finditer(text):
            if fitting := [tool for tool in self._schemas if _follows(tool, text, prefix.end())]:
                tools.add(max(fitting, key=len))
        return tools


def _follows(tool: str, text: str, prefix_end: int) -> bool:
    """Whether the whole name `tool` comes after a prefix. Underscores that begin the name were matched as prefix."""
    underscores = len(tool) - len(tool.lstrip("_"))
    start = prefix_end - underscores
    return text.startswith(tool, start) and _NAME_END.match(text, start + len(tool)) is not None


def _strings(*values: Any) -> list[str]:
    return [value for value in walk(*values) if type(value) is str]


def _has_input(call: ToolCallState, invocation: Invocation) -> bool:
    return invocation.input in walk(call.input, call.fields.get("_meta"))
