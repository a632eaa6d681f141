"""What the consumer sees of a bridge's events: readable names for the calls of undeclared tools."""

import re
from collections.abc import Callable, Container

from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.naming import stated_names, tool_name
from harness.protocol.events import ToolCall, ToolResult

_GENERATED = "acp_tool"  # how the bridge begins the name of a call that the agent gave none
_DETAILS = ("title", "kind", "locations", "content")


class Presenter:
    """Renames one turn's calls of undeclared tools, and their results, and marks them as `dynamic`.

    `names` takes each new name by the call's id, and is saved with the session. `declared` holds the names of the
    declared tools, which an undeclared call must not pass for.
    """

    def __init__(
        self, names: dict[str, str], declared: Container[str], is_mcp_call: Callable[[JsonObject], bool] | None
    ) -> None:
        self._names = names
        self._declared = declared
        self._is_mcp_call = is_mcp_call
        self._candidates: dict[str, JsonObject] = {}

    def candidate(self, call: JsonObject) -> None:
        """Keep the agent's description of an undeclared call, whose `tool-call` comes next."""
        self._candidates[str(call.get("toolCallId"))] = call

    def call(self, event: ToolCall) -> ToolCall:
        """Give the event a readable name and the agent's details, in place, if it had a candidate."""
        call = self._candidates.pop(event.tool_call_id, None)
        if call is None:
            return event
        name = _readable_name(call) if event.tool_name.startswith(_GENERATED) else event.tool_name
        if name in self._declared:
            name = f"native_{name}"
        self._names[event.tool_call_id] = name
        details = {key: call[key] for key in _DETAILS if call.get(key)}
        if details.get("title", "").startswith(_GENERATED):
            del details["title"]
        if self._is_mcp_call and self._is_mcp_call(call):
            details["mcp"] = True
        event.tool_name = name
        event.dynamic = True
        event.provider_metadata = {"acp": details} if details else None
        return event

    def result(self, event: ToolResult) -> ToolResult:
        """Give the event the name that its call got, in place."""
        if name := self._names.get(event.tool_call_id):
            event.tool_name = name
            event.dynamic = True
        return event


def _readable_name(call: JsonObject) -> str:
    given = as_object(call.get("rawInput"))
    kind = call.get("kind")
    if names := stated_names(call):
        words = names[0]
    elif given.keys() >= {"server", "tool", "arguments"}:
        words = f"mcp__{given['server']}__{given['tool']}"
    elif kind not in (None, "other"):
        words = str(kind)
    else:
        title = str(call.get("title", _GENERATED))
        before_arguments = re.split(r"""[(`"'{/]""", title)[0]
        words = "_".join(re.findall(r"[A-Za-z0-9_-]+", before_arguments)[:4])
    name = tool_name(words)
    return "tool" if name.startswith(_GENERATED) else name
