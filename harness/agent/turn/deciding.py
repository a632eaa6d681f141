"""Runs approval functions. An event waits, unconsumed, for its verdict, so a saved turn holds no half-made decision."""

import asyncio
from contextlib import suppress

from harness.agent.ids import escape_id
from harness.agent.parts import ToolCallPart
from harness.agent.serialization import to_json_value
from harness.agent.tools.approval import ToolApproval, ask_function
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn.calls import ToolCalls
from harness.errors import LimitError, SettingsError
from harness.protocol.events import ApprovalRequest, Event, ToolCall


class Decider:
    """Asks the approval functions of one turn, one call at a time, and gives each verdict to `calls`."""

    def __init__(self, calls: ToolCalls) -> None:
        self._calls = calls
        self._event: Event | None = None
        # A task, so that the function runs once however often the wait for it is interrupted.
        self._task: asyncio.Task[ToolApproval] | None = None

    def holds_back(self, event: Event, toolbox: Toolbox) -> bool:
        """Whether the next event must `wait` before it is fed. Asking this starts its function."""
        functions = toolbox.policy.functions
        if not functions or not isinstance(event, ToolCall | ApprovalRequest):
            return False
        if event is not self._event:
            self.cancel()
            self._event = event
            if call := self._call_to_decide(event, toolbox):
                self._task = asyncio.create_task(ask_function(functions[call.tool_name], call), name="harness approval")
        if self._task and self._task.done():
            self._calls.note_verdict(escape_id(event.tool_call_id), self._task.result())
            self._task = None
        return self._task is not None

    async def wait(self) -> None:
        """Wait for the function that is running."""
        if self._task:
            await asyncio.wait([self._task])

    def cancel(self) -> None:
        """Cancel the function. Whoever continues the turn asks it again."""
        if self._task:
            self._task.cancel()
        self._event = self._task = None

    def _call_to_decide(self, event: ToolCall | ApprovalRequest, toolbox: Toolbox) -> ToolCallPart | None:
        """A host tool is decided on at its call, and a built-in when the runtime asks."""
        call = self._calls.preview(event)
        if call is None or call.tool_name not in toolbox.policy.functions:
            return None
        if isinstance(event, ApprovalRequest):
            return call if call.tool_name in toolbox.policy.ask_about else None
        if call.provider_executed or call.error or call.tool_name not in toolbox.active:
            return None
        try:
            validated = toolbox.validate_input(call.tool_name, call.input, by_runtime=False)
        except (ValueError, SettingsError):
            return None  # it will not run
        # The tool gets "500" as 500, and its defaults, so the function must see those.
        with suppress(ValueError, TypeError, LimitError):
            call.input |= to_json_value(validated)
        return call
