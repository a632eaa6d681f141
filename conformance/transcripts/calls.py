"""Names for tool calls that hold from one run to the next, although their ids may be generated."""

import json
from collections import Counter
from typing import Any

from conformance.transcripts.model_traffic import object_at
from conformance.transcripts.transcript import AdapterName, parsed
from harness.protocol.codec import Frame
from harness.protocol.order import TOOL_INPUT

QUESTIONS = {"tool-result": "toolCallId", "tool-approval-response": "approvalId"}
"""The host's answers, and the field in which each names its question."""


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=repr)


def call_of(frame: Frame) -> str | None:
    """The id of the tool call that a frame is about."""
    holder = object_at(frame, "toolCall") or object_at(frame, "harnessMetadata", "acp") or frame
    call_id = frame.get("id") if frame["type"] in TOOL_INPUT else holder.get("toolCallId")
    return None if call_id is None else str(call_id)


class CallNames:
    """Takes one turn's frames in order. A call whose id is generated is known by its tool and its input."""

    def __init__(self, adapter: AdapterName) -> None:
        self._adapter = adapter
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self.questions: dict[str, str] = {}
        """The id of each thing that the bridge has asked the host, by a name that holds from run to run."""

    def take(self, frame: Frame) -> None:
        if frame.get("type") == "tool-call":
            call_id = str(frame.get("toolCallId"))
            if self._adapter == "deepagents" or not frame.get("providerExecuted"):
                self._names[call_id] = self._numbered(
                    f"{frame.get('toolName')} {canonical(parsed(frame.get('input')))}"
                )
            if not frame.get("providerExecuted"):
                self.questions[f"the call {self.of(call_id)}"] = call_id
        elif frame.get("type") == "tool-approval-request":
            name = self._numbered(f"the approval request for {self.of(frame.get('toolCallId'))}")
            self.questions[name] = str(frame.get("approvalId"))

    def of(self, call_id: Any) -> str:
        return self._names.get(str(call_id), str(call_id))

    def _numbered(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name} ({self._counts[name]})"
