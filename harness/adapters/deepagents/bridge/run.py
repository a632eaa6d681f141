"""One run of the graph: the tools on offer, and each call's way through policy, approval and the host."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import uuid4

from harness._util import codec
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME, FILE_CHANGES
from harness.adapters.deepagents.bridge.events import Events
from harness.adapters.deepagents.bridge.output import OutputTool
from harness.adapters.deepagents.bridge.policy import Origin, Policy
from harness.adapters.deepagents.bridge.schemas import tool_definition
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.bridge.server import Turn
from harness.protocol.frames import Frame

Content = str | list[Any]
Outcome = tuple[Content, bool]
"""What the model is told of a call, and whether it failed."""


class McpTool(NamedTuple):
    description: str
    input_schema: Frame
    call: Callable[[Frame], Awaitable[tuple[Outcome, Frame | None]]]
    """Also returns the result as the server sent it, if it sent one."""


@dataclass
class PendingCall:
    model_id: str
    name: str
    arguments: Frame
    nested: bool
    origin: Origin
    wire_id: str = ""
    """Set once the host has been told of the call."""
    refusal: str | None = None
    target: PurePath | None = None
    """The file that the call changes. This path is judged, and then this path is changed."""
    collides: bool = False
    """Whether it could undo an earlier call of its step."""
    approved: bool = False


class GraphRun:
    def __init__(self, start: Frame, turn: Turn, mcp_tools: Mapping[str, McpTool], work_dir: WorkDir) -> None:
        self.turn = turn
        self.work_dir = work_dir
        self.events = Events(turn.emit)
        self.policy = Policy(start, mcp_tools, work_dir)
        self.recursion_limit: int | None = start.get("recursionLimit")
        self._mcp_tools = mcp_tools
        self._calls: dict[str, PendingCall] = {}
        self._wire_ids: set[str] = set()
        self._unasked = deque[PendingCall]()
        self._asking = asyncio.Lock()
        self._changing = asyncio.Lock()

        specs = {name: (tool.description, tool.input_schema) for name, tool in mcp_tools.items()}
        for tool in start.get("tools") or ():
            specs[tool["name"]] = tool.get("description") or "", tool.get("inputSchema") or {}
        self.tools: list[Frame] = []
        self.warnings: list[Frame] = []
        for name, (description, schema) in specs.items():
            if definition := tool_definition(name, description, schema):
                self.tools.append(definition)
            else:
                details = "A model's call is always an object, and this tool's schema allows none"
                self.warnings.append({"type": "unsupported-tool", "tool": name, "details": details})
        wanted = start.get("responseFormat") or {}
        self.output = OutputTool(wanted, {*specs, *BY_NATIVE_NAME}) if wanted.get("type") == "json" else None

    def expect(self, tool_calls: Iterable[Mapping[str, Any]], *, nested: bool) -> None:
        """Note a reply's calls, so that none of them runs before all their approvals are answered."""
        changes: list[PendingCall] = []
        for tool_call in tool_calls:
            name = tool_call["name"]
            call = PendingCall(tool_call["id"], name, tool_call["args"], nested, self.policy.origin(name))
            self._calls[call.model_id] = call
            with suppress(ValueError, OSError):  # `begin` tells the model
                call.target = self._target_of(call)
            call.collides = any(_could_undo(call, earlier) for earlier in changes)
            if call.target and not call.collides:
                changes.append(call)
            if not call.collides and self.policy.needs_approval(name, call.target):
                self._unasked.append(call)

    async def begin(self, tool_call: Mapping[str, Any], *, nested: bool) -> tuple[PendingCall, Outcome | None]:
        """Report a call and carry it out. There is no outcome if it is for the runtime to do that."""
        if not (call := self._calls.pop(tool_call["id"], None)):
            # The reply is from before a restart.
            self.expect([tool_call], nested=nested)
            call = self._calls.pop(tool_call["id"])
        async with self._asking:
            while self._unasked:
                await self._ask(self._unasked.popleft())
            failure = None if call.refusal else await self._judge_again(call)
        if call.refusal is not None:
            return call, (call.refusal, True)
        if self.output and call.name == self.output.name and not nested:
            return call, self.output.judge(call.arguments)
        self._report(call)
        if failure:
            async with self.after_earlier_changes(call):
                return call, (codec.mend(f"Error: {failure}"), True)
        match call.origin:
            case Origin.HOST:
                return call, await self._call_host(call)
            case Origin.MCP:
                return call, await self._call_mcp(call)
            case Origin.FILTERED:
                name = BY_NATIVE_NAME[call.name].name
                return call, (f"Tool '{name}' is inactive due to the HarnessAgent tool filtering policy.", True)
            case _:
                return call, None

    def end(self, call: PendingCall, content: Content, failed: bool) -> None:
        self.events.result(call.wire_id, content, is_error=failed)

    @asynccontextmanager
    async def after_earlier_changes(self, call: PendingCall) -> AsyncIterator[None]:
        """Files change one at a time, in the order of the calls. Other calls only wait for the changes before them."""
        async with self._changing:
            if call.target:
                yield
                return
        yield

    def _target_of(self, call: PendingCall) -> PurePath | None:
        if call.origin is not Origin.BUILTIN or call.name not in FILE_CHANGES:
            return None
        return self.work_dir.target(call.arguments.get("file_path"), follow=call.name != "delete")

    async def _judge_again(self, call: PendingCall) -> str | None:
        """A link may have been made since the reply came. Returns why the call cannot go on, if it cannot."""
        if call.collides:
            return "parallel file mutations to the same path are not allowed."
        judged = call.target
        try:
            call.target = self._target_of(call)
        except (ValueError, OSError) as error:
            return str(error)
        if call.target != judged and self.policy.needs_approval(call.name, call.target):
            if call.approved:
                return f"Since the approval was asked for, the path has come to mean '{call.target}'. Call again."
            await self._ask(call)
        return None

    async def _ask(self, call: PendingCall) -> None:
        self._report(call, even_nested=True)
        answer = self.turn.approval(call.wire_id)
        self.turn.emit({"type": "tool-approval-request", "approvalId": call.wire_id, "toolCallId": call.wire_id})
        response = await answer
        call.approved = response["approved"]
        if not call.approved:
            reason = codec.mend(response.get("reason") or "")
            call.refusal = reason or f"User rejected the tool call for `{call.name}` with id {call.model_id}"
            self.end(call, reason or "Rejected by user.", True)

    async def _call_host(self, call: PendingCall) -> Outcome:
        answer = await self.turn.tool_result(call.wire_id)
        output, failed = answer.get("output"), bool(answer.get("isError"))
        self.events.result(call.wire_id, output, is_error=failed)
        return codec.mend(output) if isinstance(output, str) else codec.dumps_text(output), failed

    async def _call_mcp(self, call: PendingCall) -> Outcome:
        (content, failed), whole = await self._mcp_tools[call.name].call(call.arguments)
        self.events.result(call.wire_id, content, is_error=failed, metadata=whole and {"mcp": whole})
        return content, failed

    def _report(self, call: PendingCall, *, even_nested: bool = False) -> None:
        """A subagent's calls stay hidden, but for those that the host must answer."""
        hidden = call.nested and not even_nested and call.origin is not Origin.HOST
        if call.wire_id or hidden or call.origin is Origin.UNKNOWN:
            return
        # The model's id stays the same in a rerun, where the host may already hold the answer.
        call.wire_id = f"{call.model_id}-{uuid4()}" if call.model_id in self._wire_ids else call.model_id
        self._wire_ids.add(call.wire_id)
        name = call.name
        fields: Frame = {"providerExecuted": call.origin is not Origin.HOST}
        if call.origin is Origin.MCP:
            fields |= {"nativeName": name, "dynamic": True}
        elif call.origin is not Origin.HOST:
            name, fields["nativeName"] = BY_NATIVE_NAME[name].name, name
        self.events.call(call.wire_id, name, call.arguments, fields)


def _could_undo(call: PendingCall, earlier: PendingCall) -> bool:
    """An edit cannot, as it is made on what the earlier call has left."""
    if not call.target or not earlier.target or call.name == "edit_file":
        return False
    return call.target.is_relative_to(earlier.target) or earlier.target.is_relative_to(call.target)


current_run = ContextVar[GraphRun]("current_run")
"""The graph outlives its runs, so its parts look the run up here."""
