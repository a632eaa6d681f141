"""Each tool call's way through the policy, approval, and the host or an MCP server."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePath
from uuid import uuid4

from langchain_core.messages import ToolCall

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME, FILE_CHANGES
from harness.adapters.deepagents.bridge.events import FrameWriter, WireTool
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.adapters.deepagents.bridge.outcome import CallOutcome
from harness.adapters.deepagents.bridge.output import OutputTool
from harness.adapters.deepagents.bridge.policy import BuiltinToolPolicy, ToolOrigin
from harness.adapters.deepagents.bridge.roles import AgentRole
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.bridge.server import Turn
from harness.protocol.frames import ApprovalResponseCommand, ToolResultCommand


@dataclass
class PendingCall:
    """A tool call of the model, and what `CallDispatcher` has found out about it so far."""

    model_id: str
    """The id that the model gave it."""
    name: str
    arguments: JsonObject
    role: AgentRole
    origin: ToolOrigin
    wire_id: str = ""
    """Set once the host has been told of the call."""
    target: PurePath | None = None
    """The file that the call changes. The policy is asked about this path, and then exactly this path is changed."""
    collides: bool = False
    """Whether it could undo an earlier call of its step."""
    approved: bool = False
    refusal: str | None = None
    """What the model is told, if the host has denied the call."""


class CallDispatcher:
    """Decides on the tool calls of one turn, reports them to the host, and carries out all but the built-in ones."""

    def __init__(
        self,
        turn: Turn,
        frames: FrameWriter,
        policy: BuiltinToolPolicy,
        work_dir: WorkDir,
        mcp_tools: Mapping[str, McpTool],
        output: OutputTool | None,
    ) -> None:
        self._turn = turn
        self._frames = frames
        self._policy = policy
        self._work_dir = work_dir
        self._mcp_tools = mcp_tools
        self._output = output
        self._expected: dict[str | None, PendingCall] = {}
        self._wire_ids: set[str] = set()
        self._awaiting_approval = deque[PendingCall]()
        self._asking = asyncio.Lock()
        self._changing = asyncio.Lock()

    def expect(self, tool_calls: Iterable[ToolCall], role: AgentRole) -> None:
        """Note a reply's calls, so that none of them runs before all their approvals are answered."""
        changes: list[PendingCall] = []
        for tool_call in tool_calls:
            name = tool_call["name"]
            origin = self._policy.origin(name, role)
            call = PendingCall(tool_call["id"] or "", name, tool_call["args"], role, origin)
            self._expected[tool_call["id"]] = call
            with suppress(ValueError, OSError):  # `begin` tells the model
                call.target = self._target_of(call)
            call.collides = any(_could_undo(call, earlier) for earlier in changes)
            if call.collides:
                continue
            if call.target:
                changes.append(call)
            if self._policy.needs_approval(name, call.target, role):
                self._awaiting_approval.append(call)

    async def begin(self, tool_call: ToolCall, role: AgentRole) -> tuple[PendingCall, CallOutcome | None]:
        """Report a call and carry it out. There is no outcome if it is for Deep Agents to do that."""
        if tool_call["id"] not in self._expected:
            # The reply is from before a restart.
            self.expect([tool_call], role)
        call = self._expected.pop(tool_call["id"])
        failure = None
        async with self._asking:
            while self._awaiting_approval:
                await self._ask(self._awaiting_approval.popleft())
            if call.refusal is None:
                failure = await self._check_again(call)
        if call.refusal is not None:
            return call, CallOutcome(call.refusal, failed=True)
        if self._output and call.name == self._output.name and not role.is_subagent:
            return call, self._output.check(call.arguments)
        self._report(call)
        if failure:
            async with self.after_earlier_changes(call):
                return call, CallOutcome(codec.mend(f"Error: {failure}"), failed=True)
        return call, await self._carry_out(call)

    def end(self, call: PendingCall, outcome: CallOutcome) -> None:
        """Report the outcome, unless the call is hidden from the host or has had its result."""
        self._frames.result(call.wire_id, outcome.content, is_error=outcome.failed)

    @asynccontextmanager
    async def after_earlier_changes(self, call: PendingCall) -> AsyncIterator[None]:
        """Files change one at a time, in the order of the calls. Other calls only wait for the changes before them."""
        async with self._changing:
            if call.target:
                yield
                return
        yield

    def _target_of(self, call: PendingCall) -> PurePath | None:
        if call.origin is not ToolOrigin.BUILTIN or call.name not in FILE_CHANGES:
            return None
        return self._work_dir.target(call.arguments.get("file_path"), follow=call.name != "delete")

    async def _check_again(self, call: PendingCall) -> str | None:
        """Resolve the call's path again, as a link may have been made since. Returns why it cannot run, if so."""
        if call.collides:
            return "parallel file mutations to the same path are not allowed."
        earlier_target = call.target
        try:
            call.target = self._target_of(call)
        except (ValueError, OSError) as error:
            return str(error)
        if call.target != earlier_target and self._policy.needs_approval(call.name, call.target, call.role):
            if call.approved:
                return f"Since the approval was asked for, the path has come to mean '{call.target}'. Call again."
            await self._ask(call)
        return None

    async def _ask(self, call: PendingCall) -> None:
        self._report(call, for_approval=True)
        answer = self._turn.approval(call.wire_id)
        is_asked_about = self._policy.is_asked_about(call.name, call.role)
        mode_asks = is_asked_about and self._policy.mode_asks(call.name, call.target, call.role)
        self._frames.approval_request(call.wire_id, mode_asks=mode_asks)
        response: ApprovalResponseCommand = await answer
        call.approved = response["approved"]
        if call.approved:
            return
        if reason := codec.mend(response.get("reason") or ""):
            call.refusal = reason
            self.end(call, CallOutcome(reason, failed=True))
        else:
            call.refusal = f"User rejected the tool call for `{call.name}` with id {call.model_id}"
            self.end(call, CallOutcome("Rejected by user.", failed=True))

    async def _carry_out(self, call: PendingCall) -> CallOutcome | None:
        match call.origin:
            case ToolOrigin.HOST:
                return await self._call_host(call)
            case ToolOrigin.MCP:
                return await self._call_mcp(call)
            case ToolOrigin.FILTERED:
                name = BY_NATIVE_NAME[call.name].name
                message = f"Tool '{name}' is inactive due to the HarnessAgent tool filtering policy."
                return CallOutcome(message, failed=True)
            case ToolOrigin.WITHHELD:
                return CallOutcome(f"Error: '{call.name}' is not one of this subagent's tools.", failed=True)
            case _:
                return None

    async def _call_host(self, call: PendingCall) -> CallOutcome:
        answer: ToolResultCommand = await self._turn.tool_result(call.wire_id)
        output = answer.get("output")
        failed = bool(answer.get("isError"))
        self._frames.result(call.wire_id, output, is_error=failed)
        text = codec.mend(output) if isinstance(output, str) else codec.dumps_text(output)
        return CallOutcome(text, failed)

    async def _call_mcp(self, call: PendingCall) -> CallOutcome:
        outcome, whole_result = await self._mcp_tools[call.name].call(call.arguments)
        metadata = {"mcp": whole_result} if whole_result else None
        self._frames.result(call.wire_id, outcome.content, is_error=outcome.failed, metadata=metadata)
        return outcome

    def _report(self, call: PendingCall, *, for_approval: bool = False) -> None:
        """Tell the host of a call, once. A subagent's calls stay hidden, but for those that the host must answer."""
        host_must_answer = for_approval or call.origin is ToolOrigin.HOST
        is_hidden = call.role.is_subagent and not host_must_answer
        if call.wire_id or is_hidden or call.origin is ToolOrigin.UNKNOWN:
            return
        # The model's id stays the same in a rerun, where the host may already hold the answer.
        call.wire_id = call.model_id
        if call.wire_id in self._wire_ids:
            call.wire_id += f"-{uuid4()}"
        self._wire_ids.add(call.wire_id)
        self._frames.call(call.wire_id, _wire_tool(call), call.arguments)


def _wire_tool(call: PendingCall) -> WireTool:
    match call.origin:
        case ToolOrigin.HOST:
            return WireTool(call.name)
        case ToolOrigin.MCP:
            return WireTool(call.name, native_name=call.name, dynamic=True)
        case _:
            return WireTool(BY_NATIVE_NAME[call.name].name, native_name=call.name)


def _could_undo(call: PendingCall, earlier: PendingCall) -> bool:
    """Whether `call` could undo `earlier`. An edit cannot, as it is made on what the earlier call has left."""
    if not call.target or not earlier.target or call.name == "edit_file":
        return False
    return call.target.is_relative_to(earlier.target) or earlier.target.is_relative_to(call.target)
