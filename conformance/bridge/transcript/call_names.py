"""Names for tool calls that hold from one run to the next, although their ids may be generated."""

from collections import Counter
from typing import Any

from conformance.bridge.transcript.format import AdapterName
from conformance.core.json_text import canonical, parsed
from harness._util.json_values import JsonObject, as_object
from harness.protocol.order import TOOL_INPUT

QUESTIONS = {"tool-result": "toolCallId", "tool-approval-response": "approvalId"}
"""The host's answers, and the field in which each names its question."""


def call_of(frame: JsonObject) -> str | None:
    """The id of the tool call that a frame is about."""
    holder = as_object(frame, "toolCall") or as_object(frame, "harnessMetadata", "acp") or frame
    call_id = frame.get("id") if frame["type"] in TOOL_INPUT else holder.get("toolCallId")
    return None if call_id is None else str(call_id)


class CallNames:
    """Takes one turn's frames in order. A call whose id is generated is known by its tool and its input."""

    def __init__(self, adapter: AdapterName) -> None:
        self._adapter = adapter
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def take(self, frame: JsonObject) -> str | None:
        """If the frame asks something of the host, a name for that question."""
        call_id = str(frame.get("toolCallId"))
        if frame.get("type") == "tool-approval-request":
            return f"the approval request for {self.of(call_id)}"
        if frame.get("type") != "tool-call":
            return None
        if self._adapter == "deepagents" or not frame.get("providerExecuted"):
            name = f"{frame.get('toolName')} {canonical(parsed(frame.get('input')))}"
            self._counts[name] += 1
            self._names[call_id] = name if self._counts[name] == 1 else f"{name} ({self._counts[name]})"
        return None if frame.get("providerExecuted") else f"the call {self.of(call_id)}"

    def of(self, call_id: Any) -> str:
        """The name of a call that has been taken. Where the agent chose its id, that is its name."""
        return self._names.get(str(call_id), str(call_id))
