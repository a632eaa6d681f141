"""Runs host tools, each in a task of its own, beside the stream."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from harness._util import codec
from harness.agent.parts import ToolCallPart
from harness.agent.serialising import mend_strings, to_json_value
from harness.agent.states import CompletedResult
from harness.agent.telemetry.callbacks import Observers
from harness.agent.tools.tool import Tool, ToolContext
from harness.agent.turn.calls import ToolCalls
from harness.sandbox.contract import Sandbox

CANCEL_SECONDS = 5

logger = logging.getLogger("harness.agent")

# Tools that were still running when their turn was saved, by session and call. A resume in this process waits for them.
_left_running: dict[tuple[str, str], asyncio.Task[CompletedResult]] = {}


class _ContextError(Exception):
    """The details are the host's business, so the model sees none."""


class ToolRunner:
    def __init__(
        self,
        calls: ToolCalls,
        sandbox: Sandbox,
        work_dir: str,
        contexts: Mapping[str, Any],
        on_change: Callable[[], None],
    ) -> None:
        self.running: dict[str, asyncio.Task[CompletedResult]] = {}
        self.contexts = contexts
        self._calls, self._sandbox, self._work_dir, self._on_change = calls, sandbox, work_dir, on_change
        self._aborted = threading.Event()

    def start(self, call: ToolCallPart, audience: Observers) -> None:
        self._launch(call.tool_call_id, self._execute(call, audience))

    async def wait(self, seconds: float | None = None) -> None:
        if self.running:
            await asyncio.wait(self.running.values(), timeout=seconds)

    def cancel(self) -> None:
        if not self._aborted.is_set():
            self._aborted.set()
            for task in self.running.values():
                task.cancel()

    async def close(self) -> None:
        self.cancel()
        await self.wait(CANCEL_SECONDS)
        if self.running:
            logger.warning("Host tool calls went on after they were cancelled: %s", ", ".join(self.running))
            self.running.clear()

    def hand_over(self, session_id: str) -> None:
        _left_running.update({(session_id, call_id): task for call_id, task in self.running.items()})
        self.running.clear()

    def take_over(self, session_id: str) -> None:
        async def result_of(task: asyncio.Task[CompletedResult]) -> CompletedResult:
            return task.result() if task.done() else await task

        for call_id in self._calls.results:
            task = _left_running.pop((session_id, call_id), None)
            reachable = task and not task.cancelled() and (task.done() or task.get_loop() is asyncio.get_running_loop())
            if task and reachable and self._calls.asked.pop(call_id, None):
                self._launch(call_id, result_of(task))

    def _launch(self, call_id: str, work: Coroutine[Any, Any, CompletedResult]) -> None:
        async def deliver() -> CompletedResult:
            result = await work
            self.running.pop(call_id, None)
            self._calls.completed(call_id, result)
            self._on_change()
            return result

        def forget(task: object) -> None:
            work.close()  # a task that is cancelled before its first step never awaits it
            if self.running.get(call_id) is task:
                del self.running[call_id]

        self.running[call_id] = asyncio.create_task(deliver(), name=f"harness tool {call_id}")
        self.running[call_id].add_done_callback(forget)

    async def _execute(self, call: ToolCallPart, audience: Observers) -> CompletedResult:
        def on_yield(value: Any) -> None:
            self._calls.yielded(call.tool_call_id, to_json_value(value))
            self._on_change()

        tool = self._calls.toolbox.active[call.tool_name]
        await audience.tell("on_tool_execution_start", call)
        try:
            context = ToolContext(call.tool_call_id, self._sandbox, self._work_dir, self._context(tool), self._aborted)
            own_input = tool.input.validate_json_value(mend_strings(call.input))  # a copy, which the tool may change
            output = await tool.run(own_input, context, on_yield)
            result = CompletedResult(output=to_json_value(output))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            logger.info("The host tool %r failed", tool.name, exc_info=True)
            name = "Error" if isinstance(error, _ContextError) else type(error).__name__
            result = CompletedResult(output={"error": codec.mend(f"{name}: {error}")}, is_error=True)
        if audience:
            await audience.tell(
                "on_tool_execution_end", self._calls.outcome(call, result.output, bool(result.is_error))
            )
        return result

    def _context(self, tool: Tool) -> Any:
        given = self.contexts.get(tool.name)
        try:
            return tool.context.validate(given) if tool.context else given
        except ValueError as error:
            logger.error("tools_context[%r] does not fit the tool's context_schema: %s", tool.name, error)
            raise _ContextError("The tool could not be run.") from None
