"""Notices a guarded tool that has run without the host's approval. Nothing in ACP can make an agent ask."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness._util.json_values import JsonObject
from harness.adapters.acp.bridge.naming import find_builtin
from harness.adapters.acp.bridge.tool_call import ToolCallState
from harness.errors import CapabilityUnsupportedError

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart


class AskingCheck:
    """Judges the calls of the tools in `askAbout`. An agent that was not told to ask about them is trusted less."""

    def __init__(self, start: AcpStart) -> None:
        self._declared = start.get("builtinTools") or ()
        self._guarded = start.get("askAbout") or ()
        self._was_told = bool(start.get("askMapping"))
        shells = [tool["toolName"] for tool in self._declared if tool.get("toolUseKind") == "bash"]
        self._guarded_shells = [name for name in shells if name in self._guarded]

    def breach(self, call: ToolCallState, *, has_good_result: bool = False) -> CapabilityUnsupportedError | None:
        """The error to end the turn with, if the call has shown that it runs without an approval."""
        may_have_run = has_good_result or (not self._was_told and (call.has_printed or call.ended))
        if call.refused or not may_have_run:
            return None
        name = self._guarded_name(call)
        # A command that fails has run. Other calls often fail on their input, before the agent would ask.
        if name is None or not (has_good_result or name in self._guarded_shells):
            return None
        if call.approval is None:
            how = "without asking"
        elif not self._was_told and _has_other_input(call, call.approval):
            how = "with other input than it asked about"
        else:
            return None
        return CapabilityUnsupportedError(f"The agent ran {name!r} {how}, so tool_approval cannot guard it")

    def _guarded_name(self, call: ToolCallState) -> str | None:
        if builtin := find_builtin(call, self._declared):
            return builtin["toolName"] if builtin["toolName"] in self._guarded else None
        if call.kind == "execute" and self._guarded_shells and not self._was_told:
            return self._guarded_shells[0]
        return None


def _has_other_input(call: ToolCallState, approval: JsonObject) -> bool:
    return not call.agrees_with(approval) if approval["rawInput"] else bool(call.input)
