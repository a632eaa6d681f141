"""Recognising the agent's own report of a host tool call, which would otherwise be shown twice.

The report and the MCP request travel apart and in either order. So a call that may be such a report is held, and
judged when it ends: by then its request, if there is one, has arrived. No other event waits for it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness._util.json_values import JsonObject, as_object, walk
from harness.adapters.acp.bridge.naming import has_required_input, offered_names, plain_name, stated_names
from harness.adapters.acp.bridge.tool_call import EDIT_KINDS, ToolCallState

SERVER_NAME = "ai-sdk-harness-tools"

_JOINED = re.compile(rf"(?:(?<![\w-])|(?<=_)){SERVER_NAME}[^A-Za-z0-9-]+?(?=[A-Za-z0-9-])")
_NAME_END = re.compile(r"__|(?![\w-])")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A request to the MCP server. Its reply carries `token`."""

    token: str
    tool: str
    input: JsonObject


class Correlation:
    def __init__(self, tools: Sequence[JsonObject]) -> None:
        offered = offered_names([tool["name"] for tool in tools])
        # Each tool, by the names that an agent may report it under.
        self._tools = {alias: name for name, given in offered.items() for alias in (given, plain_name(given))}
        schemas = {tool["name"]: tool.get("inputSchema") for tool in tools}
        self._schemas = {alias: schemas[name] for alias, name in self._tools.items()}
        self._identities: dict[str, set[str]] = {}
        self._unmatched: dict[str, Invocation] = {}

    def invoked(self, invocation: Invocation) -> None:
        self._unmatched[invocation.token] = invocation

    def observe(self, call: ToolCallState) -> None:
        """Note the host tools that a call's structured fields name now, since its next update may replace them."""
        if self._schemas:
            self._identities.setdefault(call.id, set()).update(self._named_by(call))

    def is_surely_host_tool(self, call: ToolCallState) -> bool:
        """Whether a permission request can be left to the host's own approval. Titles do not count (CX-03)."""
        # Codex gives its MCP calls the kind of a command, and marks them as none.
        runs_command = call.kind == "execute" and call.fields.get("_meta", {}).get("is_mcp_tool_call") is not True
        if runs_command or call.kind in EDIT_KINDS or type(call.input) is not dict:
            return False
        return len({self._tools[alias] for alias in self._identities.get(call.id, ())}) == 1

    def is_likely(self, call: ToolCallState) -> bool:
        """Whether the call names a host tool, or has the input of a request that awaits its report."""
        return bool(self._tools_of(call)) or (
            self.is_possible(call) and any(not call.input or _has_input(call, one) for one in self._unmatched.values())
        )

    def is_possible(self, call: ToolCallState) -> bool:
        """Whether nothing rules a host tool out. Some agents give no sign of one but the token in its result."""
        if not self._schemas or call.kind not in (None, "other"):
            return False
        if names := stated_names(call.fields):
            return any(tool in name for name in names for tool in self._schemas)
        return not call.input or any(has_required_input(call.input, schema) for schema in self._schemas.values())

    def claim(self, call: ToolCallState) -> bool:
        """Pair a call that is over with the oldest request that it reports, if any."""
        if not self._unmatched:
            return False
        tokens = (value for value in walk(call.fields) if type(value) is str and value in self._unmatched)
        token = next(tokens, None)
        if token is None and (tools := {self._tools[alias] for alias in self._tools_of(call)}):
            named = [one for one in self._unmatched.values() if one.tool in tools]
            # A call that failed with another input may never have reached the server.
            others = named if call.succeeded or not call.input else []
            token = next((one.token for one in named if _has_input(call, one)), others[0].token if others else None)
        return token is not None and bool(self._unmatched.pop(token))

    def _tools_of(self, call: ToolCallState) -> set[str]:
        """The host tools that a call names in any way, also where the model chooses the words."""
        if not self._schemas:
            return set()
        if tools := self._identities.get(call.id) or self._beside_server(_strings(call.input)):
            return tools
        if call.kind not in (None, "other"):
            return set()
        title = call.fields.get("title", "")
        words = re.findall(r"[\w.-]+", title) if SERVER_NAME in title else []
        return self._schemas.keys() & words | self._joined_in(title) | self._joined_in(call.id)

    def _named_by(self, call: ToolCallState) -> set[str]:
        name, meta, input = call.fields.get("name"), call.fields.get("_meta"), as_object(call.input)
        tools = {tool for label in _strings(name, meta, input.get("tool_name")) for tool in self._joined_in(label)}
        # The model writes the input, so it counts only where the call has no other tool's name.
        dispatches = "tool_input" in input and not (name or "").startswith("mcp")
        if name is not None and not dispatches and not any(tool in name for tool in self._schemas):
            return set()
        return tools or self._beside_server(_strings(name, meta) + [v for v in input.values() if type(v) is str])

    def _beside_server(self, values: list[str]) -> set[str]:
        """The arguments may hold another tool's name, so the first one counts."""
        return set([value for value in values if value in self._schemas][:1]) if SERVER_NAME in values else set()

    def _joined_in(self, text: str) -> set[str]:
        """The tools that follow the server's name, as in `mcp__<server>__<tool>`."""
        tools = set()
        for joint in _JOINED.finditer(text):
            starts = {tool: joint.end() - (len(tool) - len(tool.lstrip("_"))) for tool in self._schemas}
            fitting = [t for t, at in starts.items() if text.startswith(t, at) and _NAME_END.match(text, at + len(t))]
            if fitting:
                tools.add(max(fitting, key=len))
        return tools


def _strings(*values: Any) -> list[str]:
    return [value for value in walk(*values) if type(value) is str]


def _has_input(call: ToolCallState, invocation: Invocation) -> bool:
    return invocation.input in walk(call.input, call.fields.get("_meta"))
