"""Runs host tools, each in a task of its own, beside the stream."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from harness._util import codec
from harness.agent.serialization import to_json_value
from harness.agent.states import CompletedResult
from harness.agent.telemetry.callbacks import Observers
from harness.agent.tools.tool import Tool, ToolContext
from harness.agent.turn.call_parts import outcome_part
from harness.agent.turn.calls import RunTool, ToolCalls
from harness.sandbox.contract import Sandbox

CANCEL_SECONDS = 5

_Gate = Callable[[], Awaitable[bool]] | None

logger = logging.getLogger("harness.agent")

# Tools that were still running when their turn was saved, by session and call. A resume in this process waits for them.
_left_running: dict[tuple[str, str], asyncio.Task[CompletedResult]] = {}


class _ContextError(Exception):
    """A tool's context does not fit its schema. The details may be secret, so the model sees none."""


class ToolRunner:
    """Runs the host tools of one turn. It reports each value to `calls`, and then calls `on_progress`."""

    def __init__(self, calls: ToolCalls, sandbox: Sandbox, work_dir: str, on_progress: Callable[[], None]) -> None:
        self._calls = calls
        self._sandbox = sandbox
        self._work_dir = work_dir
        self._on_progress = on_progress
        self._running: dict[str, asyncio.Task[CompletedResult]] = {}
        self._aborted = threading.Event()

    @property
    def is_busy(self) -> bool:
        """Whether a tool is running."""
        return bool(self._running)

    def start(self, run: RunTool, tools_context: Mapping[str, Any], observers: Observers, may_run: _Gate) -> None:
        """Run a tool in a new task, unless `may_run` says no. If it raises, the error becomes its result."""
        self._launch(run.call.tool_call_id, self._execute(run, tools_context, observers, may_run))

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for the tools that are running now, for at most `seconds`."""
        if self._running:
            await asyncio.wait(self._running.values(), timeout=seconds)

    def cancel(self) -> None:
        """Cancel the tools, once, and set their `ToolContext.aborted`."""
        if not self._aborted.is_set():
            self._aborted.set()
            for task in self._running.values():
                task.cancel()

    async def close(self) -> None:
        """Cancel the tools and wait for them. Those that outlast `CANCEL_SECONDS` are logged and forgotten."""
        self.cancel()
        await self.wait(CANCEL_SECONDS)
        if self._running:
            logger.warning("Host tool calls went on after they were cancelled: %s", ", ".join(self._running))
            self._running.clear()

    def leave_running(self, session_id: str) -> None:
        """Let the tools of a suspended turn go on, for `adopt` to find."""
        for call_id, task in self._running.items():
            _left_running[session_id, call_id] = task
        self._running.clear()

    def adopt(self, session_id: str) -> None:
        """Wait for the tools that this process left running for a restored turn, in place of asking the caller."""
        for call_id in self._calls.host_call_ids():
            task = _left_running.pop((session_id, call_id), None)
            if task is None or not _can_await(task):
                continue
            if self._calls.withdraw_from_caller(call_id):
                self._launch(call_id, _result_of(task))

    def _launch(self, call_id: str, work: Coroutine[Any, Any, CompletedResult]) -> None:
        async def deliver() -> CompletedResult:
            result = await work
            self._running.pop(call_id, None)
            self._calls.on_tool_done(call_id, result)
            self._on_progress()
            return result

        def forget(task: object) -> None:
            work.close()  # a task that is cancelled before its first step never awaits it
            if self._running.get(call_id) is task:
                del self._running[call_id]

        task = asyncio.create_task(deliver(), name=f"harness tool {call_id}")
        task.add_done_callback(forget)
        self._running[call_id] = task

    async def _execute(
        self, run: RunTool, tools_context: Mapping[str, Any], observers: Observers, may_run: _Gate
    ) -> CompletedResult:
        if may_run and not await may_run():
            return CompletedResult(
                output={"error": "The tool was not run, as its turn was interrupted."}, is_error=True
            )
        tool = run.tool
        call = run.call

        def on_yield(value: Any) -> None:
            self._calls.on_tool_yield(call.tool_call_id, to_json_value(value))
            self._on_progress()

        if observers:
            await observers.notify("on_tool_execution_start", call)
        try:
            own_context = _read_context(tool, tools_context)
            context = ToolContext(call.tool_call_id, self._sandbox, self._work_dir, own_context, self._aborted)
            own_input = run.validated_input
            if own_input is None:
                own_input = tool.input.validate_json_value(call.input)
            output = await tool.run(own_input, context, on_yield)
            result = CompletedResult(output=to_json_value(output))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            logger.info("The host tool %r failed", tool.name, exc_info=True)
            name = "Error" if isinstance(error, _ContextError) else type(error).__name__
            result = CompletedResult(output={"error": codec.mend(f"{name}: {error}")}, is_error=True)
        if observers:
            await observers.notify("on_tool_execution_end", outcome_part(call, result.output, bool(result.is_error)))
        return result


def _read_context(tool: Tool, tools_context: Mapping[str, Any]) -> Any:
    given = tools_context.get(tool.name)
    if tool.context is None:
        return given
    try:
        return tool.context.validate(given)
    except ValueError as error:
        logger.error("tools_context[%r] does not fit the tool's context_schema: %s", tool.name, error)
        raise _ContextError("The tool could not be run.") from None


def _can_await(task: asyncio.Task[CompletedResult]) -> bool:
    if task.done():
        return not task.cancelled()
    return task.get_loop() is asyncio.get_running_loop()


async def _result_of(task: asyncio.Task[CompletedResult]) -> CompletedResult:
    if task.done():  # perhaps in another event loop
        return task.result()
    return await task
