"""What the consumer sees of a bridge's events: readable names for the calls of undeclared tools."""

import re
from collections.abc import Callable, Container

from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.naming import stated_names, tool_name
from harness.protocol.events import ToolCall, ToolResult

_GENERATED = "acp_tool"
_DETAILS = ("title", "kind", "locations", "content")


class Presenter:
    """For one turn. `taken` holds the names of declared tools, which an undeclared call must not pass for."""

    def __init__(self, names: dict[str, str], taken: Container[str], is_mcp_call: Callable[[JsonObject], bool] | None):
        self._names, self._taken, self._is_mcp_call = names, taken, is_mcp_call
        self._candidates: dict[str, JsonObject] = {}

    def candidate(self, call: JsonObject) -> None:
        self._candidates[str(call.get("toolCallId"))] = call

    def call(self, event: ToolCall) -> ToolCall:
        if (call := self._candidates.pop(event.tool_call_id, None)) is not None:
            name = _readable_name(call) if event.tool_name.startswith(_GENERATED) else event.tool_name
            event.tool_name = self._names[event.tool_call_id] = f"native_{name}" if name in self._taken else name
            details = {key: call[key] for key in _DETAILS if call.get(key)}
            if details.get("title", "").startswith(_GENERATED):
                del details["title"]
            if self._is_mcp_call and self._is_mcp_call(call):
                details["mcp"] = True
            event.dynamic, event.provider_metadata = True, {"acp": details} if details else None
        return event

    def result(self, event: ToolResult) -> ToolResult:
        if name := self._names.get(event.tool_call_id):
            event.tool_name, event.dynamic = name, True
        return event


def _readable_name(call: JsonObject) -> str:
    given, kind, title = as_object(call.get("rawInput")), call.get("kind"), str(call.get("title", _GENERATED))
    if names := stated_names(call):
        words = names[0]
    elif given.keys() >= {"server", "tool", "arguments"}:
        words = f"mcp__{given['server']}__{given['tool']}"
    elif kind not in (None, "other"):
        words = str(kind)
    else:
        before_arguments = re.split(r"""[(`"'{/]""", title)[0]
        words = "_".join(re.findall(r"[A-Za-z0-9_-]+", before_arguments)[:4])
    name = tool_name(words)
    return "tool" if name.startswith(_GENERATED) else name
